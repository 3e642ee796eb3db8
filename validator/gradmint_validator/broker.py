"""Celery, on Redis or on a folder."""

import shutil
import threading
from pathlib import Path

from celery import Celery
from kombu.exceptions import ChannelError, OperationalError

from gradmint_protocol.errors import BadInput, Unreachable

TASK = "gradmint.work"
FOLDER_POLL_SECONDS = 0.02


class Broker:
    """One validator's queues. Several validators may share a Redis."""

    def __init__(self, place: str | Path, validator: str) -> None:
        self._place, self._validator, self._lock = place, validator, threading.Lock()
        self.is_shared = not isinstance(place, Path)  # with workers on other machines
        if isinstance(place, Path):
            # What a crash left is of no use: a validator asks again for all that it still needs.
            shutil.rmtree(place, ignore_errors=True)
            for name in ("drafts", "messages", "control"):
                (place / name).mkdir(parents=True)
        else:
            check_redis_url(place)
        self._sender = self.app()

    def queue_name(self, queue: str) -> str:
        return f"gradmint-{self._validator}-{queue}"

    def app(self) -> Celery:
        app, place = Celery("gradmint", set_as_current=False), self._place
        app.conf.update(
            task_serializer="json",
            accept_content=["json"],
            task_ignore_result=True,  # results go to the validator over HTTP, with the blobs that they name
            task_publish_retry=False,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=False,
            worker_hijack_root_logger=False,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            broker_channel_error_retry=True,
        )
        if isinstance(place, Path):
            app.conf.broker_url = "filesystem://localhost"
            app.conf.broker_transport_options = {
                "data_folder_out": str(place / "drafts"),
                "data_folder_in": str(place / "messages"),
                "control_folder": str(place / "control"),
                "polling_interval": FOLDER_POLL_SECONDS,
            }
        else:
            app.conf.broker_url = place
            app.conf.broker_transport_options = {"socket_timeout": 10, "socket_connect_timeout": 2, "max_retries": 0}
        return app

    def send(self, queue: str, *arguments: str) -> None:
        with self._lock:
            try:
                self._sender.send_task(TASK, arguments, queue=self.queue_name(queue), declare=[])
            except (OperationalError, ChannelError, OSError) as error:
                raise Unreachable(f"can't queue work: {error}") from None
            if isinstance(self._place, Path):
                # Kombu's consumer reads a file while it is still being written, so it sees only finished ones.
                for draft in (self._place / "drafts").iterdir():
                    if draft.read_bytes().endswith(b"}"):
                        draft.chmod(0o600)  # the consumer moves it through the shared temporary folder
                        draft.rename(self._place / "messages" / draft.name)
                    else:
                        draft.unlink()


def check_redis_url(url: str) -> str:
    if not url.startswith(("redis://", "rediss://")):
        raise BadInput("the broker must be a Redis URL, such as redis://127.0.0.1:6379/0")
    return url

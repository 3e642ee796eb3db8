"""Celery, on Redis or on a folder."""

import shutil
from pathlib import Path

from celery import Celery

from gradmint_protocol.errors import BadInput

TASK = "gradmint.work"
FOLDER_POLL_SECONDS = 0.02


def queue_name(validator: str, queue: str) -> str:
    """Validators may share a broker."""
    return f"gradmint-{validator}-{queue}"


def celery_app(broker: str | Path) -> Celery:
    app = Celery("gradmint", set_as_current=False)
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
    if isinstance(broker, Path):
        folders = dict.fromkeys(("data_folder_in", "data_folder_out"), str(broker / "messages"))
        folders["control_folder"] = str(broker / "control")
        app.conf.broker_transport_options = folders | {"polling_interval": FOLDER_POLL_SECONDS}
        app.conf.broker_url = "filesystem://localhost"
    elif broker.startswith(("redis://", "rediss://")):
        app.conf.broker_transport_options = {"socket_timeout": 10, "socket_connect_timeout": 2, "max_retries": 0}
        app.conf.broker_url = broker
    else:
        raise BadInput("the broker must be a Redis URL, such as redis://127.0.0.1:6379/0")
    return app


def empty_folder_queue(folder: Path) -> Path:
    """What a crash left is of no use: a validator asks again for all that it still needs."""
    shutil.rmtree(folder, ignore_errors=True)
    for name in ("messages", "control"):
        (folder / name).mkdir(parents=True)
    return folder

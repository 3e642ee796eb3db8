import json
import threading

import pytest

from gradmint_protocol.errors import Unreachable
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.records import NOBODY
from gradmint_training.public_model import MergeInputs
from gradmint_validator import dispatch
from gradmint_validator.broker import Broker
from gradmint_validator.dispatch import Dispatcher, Word
from gradmint_validator.tasks import LIVE, MergeUpdates, Request, Result
from support.ports import free_port

WORK = MergeUpdates(inputs=MergeInputs(model=ZERO_HASH, outer=ZERO_HASH, updates=()))


class Queue:
    """A dispatcher on a real folder queue, with the test as its worker."""

    def __init__(self, folder):
        self.broker, self.wake = Broker(folder, NOBODY), threading.Event()
        self.dispatcher = Dispatcher(self.broker)
        self._channel = self.broker.app().connection().default_channel

    def ask(self):
        return self.dispatcher.result(
            WORK, lambda: Request(spec=ZERO_HASH, auditor=NOBODY, sources=(), work=WORK), self.wake
        )

    def take(self):
        if message := self._channel.basic_get(self.broker.queue_name(LIVE), no_ack=True):
            (name, token, request), _, _ = json.loads(message.body)
            assert Request.decode(request.encode()).work == WORK
            return Word(name=name, token=token)
        return None


@pytest.fixture
def queue(tmp_path):
    return Queue(tmp_path / "queue")


def test_work_is_queued_once_and_only_its_token_can_answer(queue):
    assert queue.ask() is None and queue.ask() is None
    word = queue.take()
    assert queue.take() is None
    assert not queue.dispatcher.hear(word.but(token="guess", result=Result(fraud="forged"))).wanted
    assert queue.ask() is None and queue.dispatcher.backlog() == 1
    assert queue.dispatcher.hear(word.but(result=Result(jobs=1))).wanted
    assert queue.wake.is_set() and queue.ask() == Result(jobs=1)


def test_a_silent_workers_work_goes_to_another(queue, monkeypatch):
    queue.ask()
    dead = queue.take()
    queue.dispatcher.hear(dead)
    monkeypatch.setattr(dispatch, "SILENCE_SECONDS", 0)
    queue.ask()
    assert queue.dispatcher.hear(queue.take()).wanted and not queue.dispatcher.hear(dead).wanted


def test_work_that_failed_is_tried_again(queue, monkeypatch):
    queue.ask()
    queue.dispatcher.hear(queue.take().but(result=Result(error="no blob")))
    assert queue.ask().error and queue.take() is None
    monkeypatch.setattr(dispatch, "RETRY_SECONDS", 0)
    assert queue.ask() is None and queue.take()


def test_a_consumer_never_sees_a_half_written_message(queue, tmp_path):
    (tmp_path / "queue" / "drafts" / f"0_torn.{queue.broker.queue_name(LIVE)}.msg").write_text('{"body": "')
    assert queue.take() is None
    queue.ask()
    assert queue.take() and queue.take() is None


def test_work_that_no_worker_takes_or_that_fails_is_a_fault_until_it_is_done(queue, monkeypatch):
    queue.ask()
    queue.dispatcher.check()
    with monkeypatch.context() as impatient:
        impatient.setattr(dispatch, "SILENCE_SECONDS", 0)
        queue.ask()
    with pytest.raises(Unreachable, match="no worker has answered"):
        queue.dispatcher.check()
    word = next(word for word in iter(queue.take, None) if queue.dispatcher.hear(word).wanted)
    queue.dispatcher.hear(word.but(result=Result(error="out of memory")))
    with pytest.raises(Unreachable, match="out of memory"):
        queue.dispatcher.check()
    queue.dispatcher.hear(word.but(result=Result(jobs=1)))
    queue.dispatcher.check()


def test_a_broker_that_is_down_is_a_fault(queue):
    queue.dispatcher = Dispatcher(Broker(f"redis://127.0.0.1:{free_port()}/0", NOBODY))
    queue.ask()
    with pytest.raises(Unreachable, match="--broker"):
        queue.dispatcher.check()

"""What every part of a validator's work on one run shares."""

import threading
from dataclasses import dataclass, field
from functools import cached_property

from eth_account.signers.local import LocalAccount

from gradmint_contracts.chain import address_of
from gradmint_engine.config import ModelConfig
from gradmint_network.blobs import BlobStore
from gradmint_network.run_view import RunView
from gradmint_protocol.messages import Commitment
from gradmint_protocol.spec import Spec
from gradmint_training.codec.update import update_limit
from gradmint_training.task import model_config
from gradmint_training.trace import trace_limit
from gradmint_validator.dispatch import Dispatcher
from gradmint_validator.journal import Journal
from gradmint_validator.tasks import Request, Result, Work


@dataclass
class Context:
    account: LocalAccount
    view: RunView
    store: BlobStore
    journal: Journal
    dispatcher: Dispatcher
    wake: threading.Event = field(default_factory=threading.Event)

    @cached_property
    def address(self) -> str:
        return address_of(self.account)

    @property
    def secret(self) -> bytes:
        return bytes(self.account.key)

    @property
    def spec(self) -> Spec:
        return self.view.spec

    @cached_property
    def config(self) -> ModelConfig:
        return model_config(self.spec)

    @cached_property
    def _limits(self) -> tuple[int, int]:
        return trace_limit(self.spec.work.steps), update_limit(self.spec.recipe, self.config)

    def blob_limits(self, commitment: Commitment) -> list[tuple[bytes, int]]:
        return list(zip(commitment.blobs(), self._limits, strict=False))

    def compute(self, work: Work) -> Result | None:
        """The work's result once a worker has it. Asking is what queues it, and what keeps it wanted."""
        return self.dispatcher.result(work, lambda: self._request(work), self.wake)

    def _request(self, work: Work) -> Request:
        return Request(spec=self.spec.hash(), auditor=self.address, sources=tuple(self.view.blob_urls()), work=work)

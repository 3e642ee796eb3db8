"""One deployment of the three contracts, found from the address of Runs."""

from eth_account.signers.local import LocalAccount

from gradmint_contracts.chain import Chain
from gradmint_contracts.contract import Contract
from gradmint_contracts.events import Event, RunCreated
from gradmint_contracts.rpc import Reverted, untrusted_answers
from gradmint_contracts.run import Run
from gradmint_contracts.stakes import Stakes
from gradmint_contracts.token import Token
from gradmint_protocol.chain import RunId, Terms
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import Hash


class Network:
    def __init__(self, chain: Chain, runs_address: str) -> None:
        self.chain = chain
        self.contract = Contract(chain, "Runs", runs_address)
        self.address = self.contract.address
        try:
            config = self.contract.read("config")
        except Reverted:
            raise self.contract.missing() from None
        self.token = Token(Contract(chain, "Token", config["token"]))
        self.stakes = Stakes(Contract(chain, "Stakes", config["stakes"]))
        self.confirmations: int = config["confirmations"]
        self.dead_timeout_s: int = config["dead_timeout_s"]
        self.first_block: int = config["first_block"]

    @classmethod
    def of(cls, chain: Chain, run: RunId) -> "Network":
        """The network that an invite names, having checked that the RPC serves the right chain."""
        if chain.chain_id != run.chain:
            raise BadInput(f"the RPC serves chain {chain.chain_id}, but the run is on chain {run.chain}; check --rpc")
        return cls(chain, run.contract)

    def confirmed(self) -> int:
        return self.chain.confirmed(self.confirmations)

    def run_count(self, block: int | None = None) -> int:
        return self.contract.read("run_count", block=block)

    def unreserved_emission(self, block: int | None = None) -> int:
        """The most that validators could still approve."""
        block = self.chain.head() if block is None else block
        return self.token.supply(block).released - self.contract.read("committed", block=block)

    def run(self, number: int) -> Run:
        return Run(self.contract, self.stakes, number)

    def create_run(self, account: LocalAccount, spec_hash: Hash, terms: Terms) -> Run:
        receipt = self.contract.write(account, "create", spec_hash, tuple(terms.model_dump().values()))
        return self.run(next(e.run for e in self.contract.events_in(receipt) if isinstance(e, RunCreated)))

    def events(self, from_block: int, to_block: int) -> list[Event]:
        """In the chain's order, both ends included."""
        contracts = {
            contract.address: contract for contract in (self.contract, self.token.contract, self.stakes.contract)
        }
        logs = self.chain.logs(list(contracts), [], max(from_block, self.first_block), to_block)
        with untrusted_answers():
            return [contracts[log["address"].lower()].event(log) for log in logs]

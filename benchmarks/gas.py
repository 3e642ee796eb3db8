"""Gas for a round at 10 and 10,000 miners, and for everything else, on the embedded chain: python benchmarks/gas.py

Exits with status 1 if a round's gas depends on the number of miners. Calldata is priced by its zero bytes, which vary
with hashes and signatures, so the comparison is of execution gas; the table shows both.
"""

import sys

from eth_account import Account
from web3.types import TxReceipt

from gradmint_cli.devnet.blocks import BASE_FEE, FUNDED_WEI
from gradmint_cli.devnet.chain import EmbeddedChain
from gradmint_cli.output import table
from gradmint_contracts import Allocation, Chain, Founder, Genesis, deploy
from gradmint_protocol.chain import MAX_ORDERS, Order, OrderKind, PayLeaf, PayProof, Settlement, Terms
from gradmint_protocol.hashing import derive
from gradmint_protocol.merkle import MerkleTree
from gradmint_protocol.records import TOKEN

TERMS = Terms(replay_factor=2, replay_floor_ppm=10_000, bounty_ppm=250_000, window_rounds=2)
JOB_PAY = TOKEN // 3


class Bench:
    def __init__(self, validators: int, miners: int) -> None:
        self.validators = [Account.from_key(derive("validator", i)) for i in range(validators)]
        self.quorum = self.validators[: 2 * validators // 3 + 1]
        self.sender, self.miner = self.validators[0], Account.from_key(derive("miner"))
        self.wallets = ["0x" + derive("wallet", i)[:20].hex() for i in range(miners - 1)] + [self.miner.address.lower()]
        self.evm = EmbeddedChain(fund=[account.address for account in (*self.validators, self.miner)])
        self.chain = Chain(self.evm.post)
        stake = 240_000_000 * TOKEN // validators
        genesis = Genesis(
            validators=tuple(Founder(address=v.address, stake=stake, url="https://v.example") for v in self.validators),
            allocations=tuple(Allocation(address=a.address, amount=1000 * TOKEN) for a in (self.sender, self.miner)),
        )
        network = deploy(self.chain, self.sender, genesis)
        self.deployment_gas = (FUNDED_WEI - self.chain.gas_balance(self.sender.address)) // BASE_FEE
        self.run = network.create_run(self.sender, derive("spec"), TERMS)
        for validator in self.quorum:
            self.run.approve(validator, 100_000 * TOKEN)

    def play_round(self, orders: tuple[Order, ...] = ()) -> list[TxReceipt]:
        self.evm.advance(600)  # storing the same time twice would be cheaper than any real round
        number = self.run.state().round
        leaves = [PayLeaf(wallet=wallet, released=(number + 1) * JOB_PAY, retained=0) for wallet in self.wallets]
        pay = MerkleTree(leaf.leaf() for leaf in leaves)
        self.proof = PayProof(pay=leaves[0], proof=tuple(pay.proof(0)))
        seal, roster, verdicts = (
            MerkleTree(derive(tree, number, wallet) for wallet in self.wallets).root
            for tree in ("seal", "roster", "verdicts")
        )
        settlement = Settlement(
            round=number,
            summary=derive("summary", seal),
            model=derive("model", seal),
            verdicts_root=verdicts,
            roster_root=roster,
            pay_root=pay.root,
            pay_total=sum(leaf.released for leaf in leaves),
            orders=orders,
        )
        seals = [self.run.sign_seal(validator, number, seal) for validator in self.quorum]
        signatures = [self.run.sign_settlement(validator, seal, settlement) for validator in self.quorum]
        return [self.run.seal(self.sender, number, seal, seals), self.run.settle(self.sender, settlement, signatures)]


def calldata_gas(receipt: TxReceipt) -> int:
    data = bytes.fromhex(dict(receipt)["input"][2:])  # the embedded chain's receipts include their transaction
    return 16 * len(data) - 12 * data.count(0)


def main() -> int:
    rows, executions = [], {}
    for validators, miners in ((4, 10), (4, 10_000), (64, 10)):
        bench = Bench(validators, miners)
        bench.play_round()  # the first also pays for empty storage
        seal, settle = bench.play_round()
        total = seal["gasUsed"] + settle["gasUsed"]
        executions[validators, miners] = execution = total - calldata_gas(seal) - calldata_gas(settle)
        claim = bench.run.claim(bench.sender, bench.proof)["gasUsed"]
        rows.append((validators, miners, seal["gasUsed"], settle["gasUsed"], total, execution, claim))
    print(*table(("validators", "miners", "seal", "settle", "round", "less calldata", "first claim"), rows), sep="\n")

    bench = Bench(4, 10)
    bench.play_round()
    bond = bench.run.relay(bench.sender, bench.run.sign_bond(bench.miner, TOKEN))["gasUsed"]
    for wallet in (slashed := ["0x" + derive("cheat", i)[:20].hex() for i in range(MAX_ORDERS)]):
        bench.run.grant(bench.sender, wallet, TOKEN)
    orders = tuple(Order(kind=OrderKind.SLASH_MINER, account=wallet, granted=TOKEN // 2) for wallet in slashed)
    print(f"\nfirst relayed bond: {bond}\nsettle with {MAX_ORDERS} slashes: {bench.play_round(orders)[1]['gasUsed']}")
    print(f"deployment: {bench.deployment_gas}")
    return int(executions[4, 10] != executions[4, 10_000])


if __name__ == "__main__":
    sys.exit(main())

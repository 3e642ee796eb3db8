"""Makes a new devnet: keys, contracts, a run that the emission funds, and the miners' bonds."""

import json
import random
import socket
from collections.abc import Callable

from eth_account.signers.local import LocalAccount

from gradmint_cli.devnet.layout import PLAN, UNFINISHED, Layout, MinerPlan, Options, Plan, ValidatorPlan
from gradmint_cli.devnet.plan_run import honest_miners
from gradmint_cli.launch import Launch
from gradmint_contracts import Allocation, Chain, Founder, Genesis, deploy
from gradmint_contracts.chain import address_of
from gradmint_network.blobs import BlobStore
from gradmint_network.files import make_folder, write_atomically
from gradmint_network.keys import service_wallet
from gradmint_network.rpc import rpc_post
from gradmint_network.transport import Transport
from gradmint_protocol.enrolment import job_cost, steady_bond
from gradmint_protocol.errors import BadInput
from gradmint_protocol.invite import Invite
from gradmint_protocol.records import TOKEN

STAKED = 400_000_000 * TOKEN
CREATOR_TOKENS = 1_000_000 * TOKEN
GAS_WEI = 100 * 10**18
FUNDING_MARGIN = 4  # for replays' fees, and rounds in which nothing is merged
PORTS = range(20000, 32000)  # below those that outgoing connections take, so they are still free on resuming


def _free_ports(count: int) -> list[int]:
    ports: list[int] = []
    for port in random.sample(PORTS, 200):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise BadInput(f"too few ports are free from {PORTS.start} to {PORTS.stop}")


def _wallet(layout: Layout, *path: str) -> LocalAccount:
    make_folder(folder := layout.folder.joinpath(*path), private=True)
    return service_wallet(folder)


def _borrow_gas(post: Callable[[bytes], bytes], creator: str, wei: int) -> None:
    def ask(method: str, *parameters: object) -> object:
        return json.loads(
            post(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}).encode())
        ).get("result")

    unlocked = ask("eth_accounts")
    if not isinstance(unlocked, list) or not unlocked:
        raise BadInput("--rpc must be a development chain with an unlocked account, such as anvil")
    if not ask("eth_sendTransaction", {"from": unlocked[0], "to": creator, "value": hex(wei)}):
        raise BadInput("the first account at --rpc can't pay for the devnet's gas")


def set_up(
    layout: Layout, options: Options, launch: Launch, transport: Transport, start_chain: Callable[[int, list[str]], str]
) -> Plan:
    """`start_chain` takes a port and the addresses to give gas, and returns the URL once it answers."""
    spec, creator = launch.spec, _wallet(layout, "creator")
    validators = [_wallet(layout, "validators", str(index)) for index in range(options.validators)]
    chain_port, ledger_port, *ports = _free_ports(2 + len(validators))
    # A cheat posts the least bond, so it is always replayed and even a short run shows it caught.
    full_bond = steady_bond(spec, spec.work.max_size)
    roles: list[tuple[str | None, int]] = [(None, full_bond) for _ in range(honest_miners(options))]
    roles += [(None, 0)] * options.newcomers
    roles += [(cheat, spec.pay.bond_per_size) for cheat in options.cheat]
    miners = [(_wallet(layout, "miners", str(index)), cheat, bond) for index, (cheat, bond) in enumerate(roles)]

    rpc_url = options.rpc or start_chain(chain_port, [address_of(account) for account in (creator, *validators)])
    chain = Chain(post := rpc_post(transport, [rpc_url]))
    if options.rpc:
        _borrow_gas(post, creator.address, GAS_WEI * (1 + len(validators)))
        for account in validators:
            chain.send_gas(creator, address_of(account), GAS_WEI)
    genesis = Genesis(
        validators=tuple(
            Founder(address=account.address, stake=STAKED // len(validators), url=f"http://127.0.0.1:{port}")
            for account, port in zip(validators, ports, strict=True)
        ),
        allocations=(
            Allocation(address=creator.address, amount=CREATOR_TOKENS),
            *(Allocation(address=account.address, amount=bond) for account, _, bond in miners if bond),
        ),
        confirmations=0,
    )
    network = deploy(chain, creator, genesis)
    run = network.create_run(creator, spec.hash(), spec.terms)
    budget = FUNDING_MARGIN * spec.work.rounds * len(miners) * job_cost(spec, spec.work.max_size)
    budget = min(budget, network.unreserved_emission())
    for account in validators:
        if not run.state().funds:
            run.approve(account, budget)
    for account, _, bond in miners:
        if bond:
            run.relay(creator, run.sign_bond(account, bond))
    for index in range(len(validators)):
        launch.publish(BlobStore(layout.validator(index) / "blobs"))

    plan = Plan(
        options=options,
        invite=Invite(run=run.id, rpc_urls=(rpc_url,)),
        chain_port=None if options.rpc else chain_port,
        ledger_port=ledger_port,
        validators=tuple(
            ValidatorPlan(address=address_of(account), port=port, rogue=options.rogue if port == ports[-1] else None)
            for account, port in zip(validators, ports, strict=True)
        ),
        miners=tuple(MinerPlan(wallet=address_of(account), cheat=cheat) for account, cheat, _ in miners),
    )
    write_atomically(layout.folder / PLAN, plan.encode())
    (layout.folder / UNFINISHED).unlink()
    return plan

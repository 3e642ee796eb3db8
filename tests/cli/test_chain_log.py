import threading

import pytest

from gradmint_cli.checks.chain_log import ChainLog
from gradmint_cli.devnet.chain import ChainServer, EmbeddedChain
from gradmint_cli.options import Route
from gradmint_cli.source import open_source
from gradmint_contracts import Chain
from gradmint_contracts.chain import address_of
from gradmint_protocol.chain import Order, OrderKind
from gradmint_protocol.errors import CheckFailed
from gradmint_protocol.invite import Invite
from gradmint_protocol.records import TOKEN
from support.deployment import (
    CREATOR,
    MINER,
    OTHER,
    TERMS,
    VALIDATORS,
    WITH_GAS,
    deploy_default,
    next_settlement,
    signatures,
)


def test_events_alone_give_the_facts_that_an_archive_node_gives_and_show_each_kind_of_order():
    evm = EmbeddedChain(fund=WITH_GAS)
    network = deploy_default(Chain(evm.post))
    run, other_run = (network.create_run(CREATOR, bytes(32), TERMS) for _ in range(2))

    def settle(run, *orders):
        settlement = next_settlement(run, orders=orders)
        run.settle(VALIDATORS[0], settlement, signatures(run, settlement, VALIDATORS))
        return settlement

    run.fund(CREATOR, 5 * TOKEN)
    run.bond(MINER, TOKEN)
    run.grant(CREATOR, address_of(MINER), TOKEN)
    number = run.challenge(OTHER, bytes(32), 0, TOKEN)
    network.stakes.join(OTHER, network.stakes.min_stake(), "http://127.0.0.1:5")
    network.stakes.add_stake(OTHER, TOKEN)
    network.stakes.set_url(OTHER, "http://127.0.0.1:6")
    settle(other_run, Order(kind=OrderKind.SLASH_VALIDATOR, account=address_of(OTHER)))
    run.request_unbond(MINER)
    settlement = settle(
        run,
        Order(kind=OrderKind.SLASH_MINER, account=address_of(MINER), own=2 * TOKEN),
        Order(kind=OrderKind.SLASH_VALIDATOR, account=address_of(VALIDATORS[1])),
        Order(kind=OrderKind.RELEASE_BOND, account=address_of(MINER), granted=TOKEN),
        Order(kind=OrderKind.CLOSE_CHALLENGE, account=address_of(OTHER), own=7, reference=number.to_bytes(32)),
    )
    network.stakes.leave(OTHER)

    with ChainServer(evm) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with open_source(Invite(run=run.id, rpc_urls=[server.url]).text(), Route()) as view:
            head, state, _ = view.look()
            log = ChainLog(view, head, state)
        server.shutdown()
    for block in range(state.created_block, head + 1):
        assert log.facts_through(block) == run.facts(block - 1, block)
    log.check_settlement(settlement)
    for index, order in enumerate(settlement.orders):
        other = order.but(account=address_of(CREATOR), reference=b"\1" * 32)
        with pytest.raises(CheckFailed, match="slashes, releases and deposits"):
            log.check_settlement(
                settlement.but(orders=(*settlement.orders[:index], other, *settlement.orders[index + 1 :]))
            )

from gradmint_contracts import deploy
from gradmint_protocol.records import NOBODY
from support.deployment import CREATOR, DAY_S, GENESIS, MINER, OTHER, STAKE, WEALTH, gain, refused


def test_it_starts_with_the_genesis_allocation(network):
    supply, read = network.token.supply(), network.token.contract.read
    assert (supply.cap, supply.genesis, supply.minted, supply.burned) == (GENESIS.cap, 4 * (STAKE + WEALTH), 0, 0)
    assert (read("name"), read("decimals"), read("totalSupply")) == ("Gradmint", 18, supply.genesis)
    assert network.token.balance_of(network.stakes.address) == 4 * STAKE


def test_transfer(network):
    network.token.transfer(MINER, OTHER.address, 5)
    network.token.transfer(MINER, MINER.address, 7)
    assert (gain(network, MINER), gain(network, OTHER)) == (-5, 5)
    with refused("too few tokens"):
        network.token.transfer(MINER, OTHER.address, WEALTH)
    with refused("zero address"):
        network.token.transfer(MINER, NOBODY, 1)


def test_an_allowance_is_used_up(network):
    write = network.token.contract.write
    write(MINER, "approve", OTHER.address, 10)
    write(OTHER, "transferFrom", MINER.address, CREATOR.address, 6)
    assert (gain(network, MINER), gain(network, CREATOR)) == (-6, 6)
    with refused("allowance is too small"):
        write(OTHER, "transferFrom", MINER.address, CREATOR.address, 5)


def test_burn(network):
    network.token.burn(MINER, 9)
    supply = network.token.supply()
    assert (supply.burned, gain(network, MINER)) == (9, -9)
    assert network.token.contract.read("totalSupply") == supply.total == supply.genesis - 9
    with refused("too few tokens"):
        network.token.burn(MINER, WEALTH)


def test_not_even_the_deployer_can_mint_collect_or_slash(network):
    with refused("only settlements mint"):
        network.token.contract.write(CREATOR, "mint", 1)
    with refused("only Runs and Stakes collect"):
        network.token.contract.write(CREATOR, "collect", MINER.address, 1)
    with refused("only settlements slash"):
        network.stakes.contract.write(CREATOR, "slash", GENESIS.validators[0].address)


def test_the_emission_is_released_at_each_period_s_start_and_halves(evm, network):
    genesis = GENESIS.but(period_days=10, halving_periods=4)
    token = deploy(network.chain, CREATOR, genesis).token
    emission, released = genesis.cap - genesis.staked - genesis.free, []
    for period in range(9):
        released.append(token.supply().released)
        evm.advance(9 * DAY_S)
        assert token.supply().released == released[-1] == genesis.released(10 * period + 9)
        evm.advance(DAY_S)
    assert released == [emission * thirty_seconds // 32 for thirty_seconds in (4, 8, 12, 16, 18, 20, 22, 24, 25)]
    evm.advance(300 * 40 * DAY_S)
    assert token.supply().released == emission

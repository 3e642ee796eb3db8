import pytest

from gradmint_contracts import Genesis, deploy
from gradmint_protocol.errors import BadInput
from gradmint_protocol.records import NOBODY, TOKEN
from support.deployment import CREATOR, DAY_S, GENESIS, MINER, VALIDATORS

FOUNDER = VALIDATORS[0].address
SEAT = f'[[validators]]\naddress = "{FOUNDER}"\nstake = 240_000_000\nurl = "https://validator.example"\n'
TEXT = f'confirmations = 2\nmin_stake = 0.1\n{SEAT}[[allocations]]\naddress = "{MINER.address}"\namount = "12.5"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "genesis.toml").write_bytes(text.encode(encoding))
        return Genesis.from_toml(tmp_path / "genesis.toml")

    return load


def test_a_file_s_amounts_are_whole_tokens_and_all_of_it_reaches_the_chain(load, network):
    genesis = load(TEXT)
    assert genesis == load(TEXT.replace("\n", "\r\n"), "utf-8-sig") == Genesis.decode(genesis.encode())
    deployed = deploy(network.chain, CREATOR, genesis)
    assert deployed.token.balance_of(MINER.address) == 25 * TOKEN // 2
    assert deployed.stakes.min_stake() == TOKEN // 10
    assert [member.stake for member in deployed.stakes.committee()] == [240_000_000 * TOKEN]
    assert (deployed.confirmed(), deployed.dead_timeout_s) == (network.chain.head() - 2, 30 * DAY_S)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("confirmations", "confirmatoins", "confirmatoins: unknown key"),
        ("stake = 240", "steak = 240", "validators.0.steak: unknown key"),
        ("240_000_000", "200_000_000", "could buy a blocking third"),
        ('"12.5"', "30_000_000", "could buy a blocking third"),
        ("confirmations = 2", "halving_periods = 365", "could buy a blocking third"),
        ("confirmations = 2", "lock_days = 1", "lock_days"),
        ("confirmations = 2", "cap = 1000", "nothing under the cap"),
        ("confirmations = 2", "confirmations = true", "confirmations"),
        ("0.1", "300_000_000", "below min_stake"),
        ("0.1", "1e999999999", "not an amount"),
        ("0.1", "nan", "not an amount"),
        ('"12.5"', '"1,500"', "not an amount"),
        ('"12.5"', "250.000", "write 250 or 250000"),
        ('"12.5"', "1\nlock_days = 200", "belongs above the first table"),
        ("[[validators]]", "[validators]", "two brackets"),
        ('"12.5"', "-1", "not an amount"),
        (FOUNDER, "0x" + FOUNDER[2:].swapcase(), "checksum"),
        (FOUNDER, NOBODY, "zero address"),
        ("https://", "", "validators.0.url"),
        (SEAT, SEAT + SEAT, "listed twice"),
        (SEAT, "", "validators"),
        ("= 2\n", "= \n", "not valid TOML"),
        ("= 2\n", "= " + "[" * 10_000, "not valid TOML"),
        ("= 2\n", "= 2\n#" + " " * 2**20, "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_file_is_refused_by_name(load, old, new, message):
    with pytest.raises(BadInput, match=message):
        load(TEXT.replace(old, new))


def test_another_encoding_is_named(load):
    with pytest.raises(BadInput, match="not UTF-8"):
        load(TEXT, "utf-16")


def test_the_contracts_refuse_to_be_wired_wrongly(network, monkeypatch):
    nonce = network.chain.next_nonce(CREATOR.address)
    monkeypatch.setattr(network.chain, "next_nonce", lambda _: nonce)
    network.chain.send_gas(CREATOR, MINER.address, 1)
    with pytest.raises(BadInput, match="the contract refused"):
        deploy(network.chain, CREATOR, GENESIS)

import subprocess
import sys

import click
import pytest
from eth_utils import to_checksum_address
from hypothesis import given
from hypothesis import strategies as st

from gradmint_cli.asking import unlock
from gradmint_cli.options import ADDRESS, TOKENS, Route, route_options, wallet_option
from gradmint_network.keys import service_wallet
from gradmint_protocol.errors import BadInput, Unreachable
from gradmint_protocol.units import format_tokens
from support.ports import free_port


@click.command()
@route_options
@wallet_option
@click.option("--to", type=ADDRESS)
@click.option("--amount", type=TOKENS, default="1.5")
def command(**options):
    return options


def given_options(*arguments):
    return command.main(arguments, standalone_mode=False)


def test_defaults_and_repeats(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    wallet = tmp_path / ".gradmint" / "wallet.json"
    assert given_options() == {"route": Route(), "wallet": wallet, "to": None, "amount": 15 * 10**17}
    route = given_options("--tor", "--rpc", "http://a", "--rpc", "https://b")["route"]
    assert route == Route(tor=True, rpc_urls=("http://a", "https://b"))


@pytest.mark.parametrize(
    "arguments",
    [
        ["--tor", "--proxy", "socks5://a:1"],
        ["--proxy", ""],
        ["--proxy", "http://a"],
        ["--rpc", "a:8545"],
        ["--to", "0x1"],
    ]
    + [["--amount", text] for text in ("", ".", "-1", "1,500", "1e3", "1_0", "nan", "٣", "0." + "1" * 19, "9" * 60)],
)
def test_bad_values(arguments):
    with pytest.raises(click.UsageError):
        given_options(*arguments)


@given(st.integers(0, 2**256 - 1))
def test_amounts_are_exact(base_units):
    assert TOKENS(format_tokens(base_units)) == base_units


def test_amounts_as_people_write_them():
    assert list(map(TOKENS, [" 10 ", ".5", "2.", "1." + "0" * 30])) == [10**19, 5 * 10**17, 2 * 10**18, 10**18]
    assert list(map(format_tokens, [0, 1, 10**20, -(10**17)])) == ["0", "0.000000000000000001", "100", "-0.1"]


@given(st.binary(min_size=18, max_size=18))
def test_addresses_need_lower_case_or_the_checksum(tail):
    lower = "0xabcd" + tail.hex()
    checksummed = to_checksum_address(lower)
    assert ADDRESS(lower) == ADDRESS(checksummed) == lower
    if (mistyped := "0x" + checksummed[2].swapcase() + checksummed[3:]) != lower:
        with pytest.raises(click.BadParameter, match="checksum"):
            ADDRESS(mistyped)


def test_private_targets_are_allowed_only_beside_a_private_rpc(canned):
    server, public = canned(200, b"ok"), "http://1.2.3.4"  # only classed, never dialled
    with Route().open(rpc_urls=[server.url]) as transport:
        assert transport.get(server.url, 2) == b"ok"
    with (
        Route(rpc_urls=(public,)).open(rpc_urls=[server.url]) as transport,
        pytest.raises(Unreachable, match="private"),
    ):
        transport.get(server.url, 2)


def test_a_named_tor_that_is_down_is_not_replaced(canned, monkeypatch):
    server = canned()
    monkeypatch.setenv("GRADMINT_TOR_PROXY", f"socks5://127.0.0.1:{free_port()}")
    with Route(tor=True).open(rpc_urls=[server.url]) as transport, pytest.raises(Unreachable, match="not running"):
        transport.get(server.url, 2)
    assert server.connections == 0


def test_unlock_without_a_terminal(tmp_path, monkeypatch):
    monkeypatch.delenv("GRADMINT_PASSWORD", raising=False)
    with pytest.raises(BadInput, match="wallet new"):
        unlock(tmp_path)
    assert service_wallet(tmp_path).address == unlock(tmp_path).address
    (tmp_path / "wallet.password").unlink()
    with pytest.raises(BadInput, match="set GRADMINT_PASSWORD"):
        unlock(tmp_path)


def test_imports_are_light():
    heavy = {"pydantic", "httpcore", "eth_account", "stem", "fastapi"}
    script = f"import sys, gradmint_cli.options; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"

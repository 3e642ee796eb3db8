"""Options that many commands share. Importing this is quick: the network and the wallet load on first use."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gradmint_cli.logs import start_logging
from gradmint_network.urls import is_private, needs_proxy, parse_proxy, parse_url
from gradmint_protocol.errors import BadInput
from gradmint_protocol.text import parse_toml
from gradmint_protocol.units import parse_address, parse_mining_key, parse_tokens

if TYPE_CHECKING:
    from gradmint_network.transport import Transport
    from gradmint_protocol.invite import Invite

HOME = Path("~/.gradmint")


class Parsed(click.ParamType):
    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except BadInput as error:
            self.fail(f"{error}.", param, ctx)


def _parse_invite(text: str) -> "Invite":
    from gradmint_protocol.invite import Invite

    return Invite.parse(text)


ADDRESS = Parsed("address", parse_address)
TOKENS = Parsed("tokens", parse_tokens)  # give a default as text: "1.5"
URL = Parsed("url", lambda text: parse_url(text) and text)
INVITE = Parsed("invite", _parse_invite)
MINING_KEY = Parsed("key", parse_mining_key)
PROXY = Parsed("url", lambda text: parse_proxy(text) and text)


@dataclass(frozen=True)
class Route:
    """How the user wants the network reached."""

    tor: bool = False
    proxy: str | None = None
    rpc_urls: tuple[str, ...] = ()

    @property
    def is_hidden(self) -> bool:
        return self.tor or bool(self.proxy)

    @contextmanager
    def open(self, identity: str = "", rpc_urls: Sequence[str] = ()) -> Iterator["Transport"]:
        """`rpc_urls`, from an invite or a folder, are the ones in use unless --rpc was given."""
        from gradmint_network.transport import Transport

        start_logging()
        hosts = [parse_url(url).host for url in self.rpc_urls or rpc_urls]
        if hosts and all(map(needs_proxy, hosts)) and not self.is_hidden:
            raise BadInput(f"{hosts[0]} can be reached only through Tor or a proxy; add --tor or --proxy")
        with ExitStack() as stack:
            proxy = self.proxy
            if self.tor:
                from gradmint_network.tor import tor_proxy

                proxy = stack.enter_context(tor_proxy(HOME.expanduser()))
            private = any(is_private(url, look_up=proxy is None) for url in self.rpc_urls or rpc_urls)
            yield stack.enter_context(Transport(proxy, identity, allow_private=private))


def route_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --rpc, --tor and --proxy, and passes them as one `route`."""

    @click.option("--rpc", type=URL, multiple=True, help="The chain's JSON-RPC URL. Repeat it to add fallbacks.")
    @click.option("--tor", is_flag=True, help="Send everything through Tor, starting it if none is running.")
    @click.option("--proxy", type=PROXY, help="Send everything through a SOCKS5 proxy: socks5://HOST:PORT.")
    @functools.wraps(command)
    def routed(*arguments: Any, rpc: tuple[str, ...], tor: bool, proxy: str | None, **options: Any) -> Any:
        if tor and proxy:
            raise click.UsageError("--tor and --proxy are two ways out; give only one.")
        return command(*arguments, route=Route(tor, proxy, rpc), **options)

    return routed


mirror_option = click.option(
    "--mirror", "mirrors", type=URL, multiple=True, help="A server to ask for blobs before the validators. Repeatable."
)


def device_option(help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option("--device", default="auto", help=f"{help}: auto, cpu, cuda or cuda:1.")


def changes_option(example: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option("--set", "changes", multiple=True, metavar="KEY=VALUE", help=f"Change the spec: {example}.")


def parse_changes(changes: Sequence[str]) -> dict[str, Any]:
    return parse_toml("\n".join(changes), "--set")


def folder_option(default: Path, help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option(
        "--dir",
        "folder",
        type=click.Path(file_okay=False, path_type=Path),
        default=str(default),
        callback=lambda _context, _parameter, path: path.expanduser(),
        help=help,
    )


wallet_option = click.option(
    "--wallet",
    type=click.Path(path_type=Path),
    default=str(HOME / "wallet.json"),
    callback=lambda _context, _parameter, path: path.expanduser(),
    help="A keystore file, or a node's or validator's folder.",
)

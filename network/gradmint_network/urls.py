"""What a URL points at. Validators' URLs come from the chain, so any of them may be hostile."""

import ipaddress
import re
import socket
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from gradmint_protocol.errors import BadInput

WEB_PORTS = {"http": 80, "https": 443}
PROXY_PORTS = {"socks5": 1080, "socks5h": 1080}
# Plain names and addresses only: a resolver and a proxy could read anything else in different ways.
HOST = re.compile(r"(?=.{1,253}$)([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?|[0-9a-f:.]*:[0-9a-f:.]*")
# IPv6 ranges whose last four bytes are the IPv4 address that is reached in the end.
CARRIERS_OF_IPV4 = [ipaddress.ip_network(net) for net in ("::ffff:0:0/96", "64:ff9b::/96", "::/96")]


class Target(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str
    login: tuple[str, str] | None

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == WEB_PORTS.get(self.scheme) else f"{host}:{self.port}"

    @property
    def origin(self) -> str:
        """All that messages show, since an RPC URL's path often holds an API key."""
        return f"{self.scheme}://{self.authority}"


def _parse(url: str, ports: dict[str, int], example: str) -> Target:
    unusable = BadInput(f"{url.rpartition('@')[2][:40]!r} is not a usable URL; write it like {example}")
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        raise unusable from None
    if not re.fullmatch("[!-~]+", url) or parts.scheme not in ports or not HOST.fullmatch(host) or port == 0:
        raise unusable
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    login = None if parts.username is None else (unquote(parts.username), unquote(parts.password or ""))
    return Target(parts.scheme, host, port or ports[parts.scheme], path, login)


def parse_url(url: str) -> Target:
    return _parse(url, WEB_PORTS, "https://HOST/PATH or http://HOST:PORT")


def parse_proxy(url: str) -> Target:
    proxy = _parse(url, PROXY_PORTS, "socks5://127.0.0.1:9050")
    if any(len(part.encode()) > 255 for part in proxy.login or ()):
        raise BadInput("the proxy's user name or password is too long; SOCKS5 allows 255 bytes for each")
    return proxy


def needs_proxy(host: str) -> bool:
    """Asking DNS for such a name would tell the resolver whom the user is looking for."""
    return host.rstrip(".").endswith((".onion", ".i2p"))


def is_private_host(host: str) -> bool:
    """Whether a name or an address is, on its face, not on the public internet. Looks nothing up."""
    if f".{host}".rstrip(".").endswith(".localhost"):
        return True
    try:
        # inet_aton also reads the old spellings, such as 127.1 and 0x7f000001.
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return False
    if isinstance(address, ipaddress.IPv6Address):
        if address.is_site_local:
            return True
        carried = any(address in net for net in CARRIERS_OF_IPV4)
        address = ipaddress.IPv4Address(address.packed[-4:]) if carried else address.sixtofour or address
    return not address.is_global or address.is_multicast or address.is_reserved


def addresses_of(host: str) -> list[str]:
    return list(dict.fromkeys(str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)))


def is_private(url: str, look_up: bool = False) -> bool:
    """Whether a URL is on this machine or a private network. Asks DNS only with `look_up`: never do so over Tor."""
    host = parse_url(url).host
    if is_private_host(host):
        return True
    try:
        return look_up and not needs_proxy(host) and all(map(is_private_host, addresses_of(host)))
    except socket.gaierror:
        return False

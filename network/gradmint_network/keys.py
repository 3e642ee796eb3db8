"""Keys on disk: owner-only, written once and never replaced. A wallet is a version 3 Ethereum keystore.

Where a wallet's `path` is a folder, it means the wallet.json inside it.
"""

import json
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from coincurve.utils import GROUP_ORDER_INT
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gradmint_network.files import write_secret_once
from gradmint_protocol.errors import BadInput
from gradmint_protocol.records import MiningKey, Record
from gradmint_protocol.text import read_text

if TYPE_CHECKING:
    from eth_account.signers.local import LocalAccount

MINING_KEY_FILE = "mining-key.json"
WALLET_FILE = "wallet.json"
PASSWORD_VARIABLE = "GRADMINT_PASSWORD"
MAX_KEYSTORE_BYTES = 64 << 10
SCRYPT_WORK = 1 << 18  # the standard for a password that a person chose
LIGHT_SCRYPT_WORK = 1 << 10  # 256 random bits can't be guessed at any price
MAX_KDF_WORK = 1 << 24  # scrypt's n × r × p, or PBKDF2's rounds: eight times the standard


class KeyFile(Record):
    version: Literal[1] = 1
    secret: MiningKey  # 32 bytes, as the public half
    public: MiningKey  # reveals damage to the secret


def mining_key(folder: Path) -> Ed25519PrivateKey:
    return ed25519_key(folder / MINING_KEY_FILE)


def ed25519_key(path: Path) -> Ed25519PrivateKey:
    """Made on first use."""
    if not path.exists():
        key = Ed25519PrivateKey.generate()
        stored = KeyFile(secret=key.private_bytes_raw(), public=key.public_key().public_bytes_raw())
        with suppress(FileExistsError):
            write_secret_once(path, stored.encode())
    with suppress(BadInput):
        stored = KeyFile.decode(path.read_bytes())
        key = Ed25519PrivateKey.from_private_bytes(stored.secret)
        if key.public_key().public_bytes_raw() == stored.public:
            return key
    raise BadInput(f"{path} is damaged or from a newer gradmint; restore it, or move it away to get a new key")


def wallet_file(path: Path) -> Path:
    return path / WALLET_FILE if path.is_dir() else path


def _password_file(path: Path) -> Path:
    return wallet_file(path).with_suffix(".password")


def password_for(path: Path) -> str | None:
    """None means ask the user. The file beside a wallet is that wallet's own, so it goes before the environment."""
    try:
        return read_text(_password_file(path), MAX_KEYSTORE_BYTES, "a password").rstrip("\r\n")
    except FileNotFoundError:
        return os.environ.get(PASSWORD_VARIABLE) or None


def _secret_bytes(private_key: bytes | str) -> bytes:
    if isinstance(private_key, str):
        match = re.fullmatch(r"(?:0[xX])?([0-9a-fA-F]{64})", private_key.strip("\ufeff \t\r\n"))
        private_key = bytes.fromhex(match[1]) if match else b""
    if len(private_key) != 32 or not 0 < int.from_bytes(private_key) < GROUP_ORDER_INT:
        raise BadInput("that is not a private key; one is 64 hexadecimal digits, with or without 0x")
    return private_key


def _write_wallet(path: Path, password: str, private_key: bytes | None, work: int) -> "LocalAccount":
    from eth_account import Account

    account = Account.create() if private_key is None else Account.from_key(private_key)
    keystore = Account.encrypt(account.key, password, kdf="scrypt", iterations=work)
    write_secret_once(path, json.dumps(keystore).encode())
    return account


def create_wallet(path: Path, password: str, private_key: bytes | str | None = None) -> "LocalAccount":
    path = wallet_file(path)
    if not password:
        raise BadInput("the password is empty, which would leave the wallet unprotected; choose one")
    if not path.exists() and _password_file(path).exists() and password_for(path) != password:
        raise BadInput(f"{_password_file(path)} holds another wallet's password; move it away or choose another path")
    try:
        return _write_wallet(path, password, None if private_key is None else _secret_bytes(private_key), SCRYPT_WORK)
    except FileExistsError:
        raise BadInput(f"{path} already exists, and a key is never overwritten; choose another path") from None


def _not_a_keystore(path: Path) -> BadInput:
    return BadInput(f"{path} is not a version 3 Ethereum keystore, or is damaged; restore it or choose another file")


def read_keystore(path: Path) -> dict[str, Any]:
    path = wallet_file(path)
    try:
        with path.open("rb") as file:
            keystore = json.loads(file.read(MAX_KEYSTORE_BYTES))
    except FileNotFoundError:
        nearby = " or ".join(f"--wallet {found.parent}" for found in sorted(path.parent.glob(f"*/{WALLET_FILE}"))[:3])
        raise BadInput(
            f"there is no wallet at {path}; give {nearby or '--wallet'}, or make one with 'gradmint wallet new'"
        ) from None
    except (ValueError, RecursionError):
        raise _not_a_keystore(path) from None
    if not isinstance(keystore, dict) or keystore.get("version") != 3:
        raise _not_a_keystore(path)
    return {name.lower(): value for name, value in keystore.items()}  # some wallets write "Crypto"


def _stated_address(keystore: dict[str, Any]) -> str | None:
    match = re.fullmatch("(?:0x)?([0-9a-f]{40})", str(keystore.get("address")).lower())
    return f"0x{match[1]}" if match else None


def wallet_address(path: Path) -> str:
    """In lower case."""
    path = wallet_file(path)
    if address := _stated_address(read_keystore(path)):
        return address
    raise BadInput(f"{path} does not state its address; copy it with 'gradmint wallet import' first")


def open_wallet(path: Path, password: str) -> "LocalAccount":
    from eth_account import Account
    from eth_keyfile.exceptions import EthKeyfileException

    path = wallet_file(path)
    keystore = read_keystore(path)
    try:
        kdf = keystore["crypto"]["kdfparams"]
        work = [int(kdf.get(name, 1)) for name in "nrpc"]
        if min(work) < 1 or work[0] * work[1] * work[2] * work[3] > MAX_KDF_WORK or kdf["dklen"] > 64:
            raise BadInput(f"{path} would take too much time or memory to unlock; export it with standard settings")
        account = Account.from_key(Account.decrypt(keystore, password))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, EthKeyfileException) as error:
        if "MAC mismatch" in str(error):
            raise BadInput(f"wrong password for {path}; try again, or check {PASSWORD_VARIABLE}") from None
        raise _not_a_keystore(path) from None
    # The keystore's MAC covers neither its address nor its IV, and damage to either would misdirect funds.
    if _stated_address(keystore) not in (None, account.address.lower()):
        raise _not_a_keystore(path)
    return account


def service_wallet(folder: Path) -> "LocalAccount":
    """A daemon's wallet, made on first use. Never prompts."""
    path = folder / WALLET_FILE
    work = SCRYPT_WORK
    if not path.exists() and password_for(path) is None:
        with suppress(FileExistsError):  # another process got there first
            write_secret_once(_password_file(path), secrets.token_hex(32).encode() + b"\n")
            work = LIGHT_SCRYPT_WORK
    if not (password := password_for(path)):
        raise BadInput(f"{path} needs its password; set {PASSWORD_VARIABLE} or put it in {_password_file(path)}")
    if not path.exists():
        with suppress(FileExistsError):
            return _write_wallet(path, password, None, work)
    return open_wallet(path, password)

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from eth_account import Account

from gradmint_network import keys
from gradmint_network.keys import create_wallet, mining_key, open_wallet, password_for, service_wallet, wallet_address
from gradmint_protocol.errors import BadInput

SECRET = bytes(range(1, 33))
ADDRESS = Account.from_key(SECRET).address


@pytest.fixture(autouse=True)
def quick_and_clean(monkeypatch):
    monkeypatch.delenv("GRADMINT_PASSWORD", raising=False)
    monkeypatch.setattr(keys, "SCRYPT_WORK", 1 << 11)


def test_racing_first_uses_agree_and_files_are_owner_only(tmp_path):
    folder = tmp_path / "node"
    with ThreadPoolExecutor(4) as pool:
        made = set(
            pool.map(lambda _: (mining_key(folder).private_bytes_raw(), service_wallet(folder).address), range(4))
        )
    assert len(made) == 1
    assert wallet_address(folder) == made.pop()[1].lower()
    modes = {path.name: path.stat().st_mode & 0o777 for path in [folder, *folder.iterdir()]}
    assert modes == {"node": 0o700, "mining-key.json": 0o600, "wallet.json": 0o600, "wallet.password": 0o600}


@pytest.mark.parametrize("change", [{"secret": "00" * 32}, {"version": 2}, {"secret": "zz"}])
def test_a_damaged_mining_key_is_reported_and_kept(tmp_path, change):
    mining_key(tmp_path)
    path = tmp_path / "mining-key.json"
    path.write_text(damaged := json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(BadInput, match="damaged or from a newer"):
        mining_key(tmp_path)
    assert path.read_text() == damaged


def test_a_wallet_is_a_standard_keystore_and_never_overwritten(tmp_path):
    path = tmp_path / "mine.json"
    create_wallet(path, "pässword", f"\ufeff0x{SECRET.hex().upper()}\r\n")
    with pytest.raises(BadInput, match="never overwritten"):
        create_wallet(path, "other")
    assert Account.decrypt(path.read_text(), "pässword") == SECRET
    assert (open_wallet(path, "pässword").address, wallet_address(path)) == (ADDRESS, ADDRESS.lower())
    with pytest.raises(BadInput, match="wrong password"):
        open_wallet(path, "guess")


@pytest.mark.parametrize("secret", [bytes(32), b"\xff" * 32, b"short", "0x12", "twelve words"])
def test_a_bad_private_key_makes_no_wallet(tmp_path, secret):
    with pytest.raises(BadInput, match="not a private key"):
        create_wallet(tmp_path, "password", secret)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_keystores_from_other_wallets_open(tmp_path, encoding):
    keystore = Account.encrypt(SECRET, "password", kdf="pbkdf2", iterations=10)
    keystore["Crypto"] = keystore.pop("crypto")
    (tmp_path / "wallet.json").write_text(json.dumps(keystore, indent=2), encoding, newline="\r\n")
    assert open_wallet(tmp_path, "password").address == ADDRESS


def test_damaged_and_hostile_keystores_are_refused(tmp_path):
    good = Account.encrypt(SECRET, "password", kdf="scrypt", iterations=2)
    crypto = good["crypto"]
    changes = [{"kdf": "other"}, {"cipherparams": {"iv": "00" * 16}}, {"ciphertext": "z"}, {"kdfparams": []}]
    changes += [{"kdfparams": crypto["kdfparams"] | costly} for costly in ({"n": 2**40}, {"dklen": 10**9}, {"n": 3})]
    texts = [json.dumps(good | {"crypto": crypto | change}) for change in changes]
    for text in [*texts, "", "[]", "[" * 9999, '{"version": 3}', json.dumps(good | {"address": "11" * 20})]:
        (tmp_path / "wallet.json").write_text(text)
        with pytest.raises(BadInput, match=r"not a version 3|too much time"):
            open_wallet(tmp_path, "password")


def test_a_chosen_password_gets_the_full_kdf_and_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADMINT_PASSWORD", "chosen")
    assert service_wallet(tmp_path).address == open_wallet(tmp_path, "chosen").address
    assert keys.read_keystore(tmp_path)["crypto"]["kdfparams"]["n"] == keys.SCRYPT_WORK
    monkeypatch.delenv("GRADMINT_PASSWORD")
    assert password_for(tmp_path) is None
    with pytest.raises(BadInput, match="set GRADMINT_PASSWORD"):
        service_wallet(tmp_path)
    (tmp_path / "wallet.password").write_bytes(b"\xef\xbb\xbfchosen\r\n")
    assert service_wallet(tmp_path).address.lower() == wallet_address(tmp_path)


def test_another_wallets_password_in_the_environment_does_not_lock_a_daemon_out(tmp_path, monkeypatch):
    address = service_wallet(tmp_path).address
    monkeypatch.setenv("GRADMINT_PASSWORD", "for the user's own wallet")
    assert service_wallet(tmp_path).address == address


def test_a_password_file_that_is_not_text_is_bad_input(tmp_path):
    service_wallet(tmp_path)
    (tmp_path / "wallet.password").write_text("chosen", "utf-16")
    with pytest.raises(BadInput, match="UTF-8"):
        password_for(tmp_path)

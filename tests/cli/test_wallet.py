"""The `wallet` and `network` commands against a real chain. One stand-in validator serves proofs and relays."""

import contextlib
import io
import json
import os
import threading

import pytest
from eth_account import Account
from fastapi import HTTPException

from gradmint_cli import main
from gradmint_cli.devnet.chain import ChainServer, EmbeddedChain
from gradmint_cli.hiding import keep_cover
from gradmint_cli.options import Route
from gradmint_contracts import Chain, Network, Relayed, deploy
from gradmint_contracts.chain import address_of
from gradmint_network import keys
from gradmint_network.api import Intake, run_path
from gradmint_network.server import make_app, serving
from gradmint_protocol.chain import PayProof
from gradmint_protocol.errors import Unreachable
from gradmint_protocol.invite import Invite
from gradmint_protocol.messages import Delegation, delegation_holds
from gradmint_protocol.records import NOBODY, TOKEN
from support.commands import call
from support.deployment import (
    CREATOR,
    DAY_S,
    GASLESS,
    GENESIS,
    MINER,
    OTHER,
    TERMS,
    VALIDATORS,
    WEALTH,
    WITH_GAS,
    gain,
    pay_tree,
    settle,
)
from support.manual import shown


class World:
    def __init__(self, stack):
        self.evm, self.proofs, self.validators_up = EmbeddedChain(fund=WITH_GAS), [], True
        server = stack.enter_context(ChainServer(self.evm))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        url = stack.enter_context(serving(self.validator()))
        genesis = GENESIS.but(validators=[founder.but(url=url) for founder in GENESIS.validators])
        self.network = deploy(Chain(self.evm.post), CREATOR, genesis)
        self.run = self.network.create_run(CREATOR, bytes(32), TERMS)
        self.run.fund(CREATOR, 100 * TOKEN)
        self.rpc_url, self.start = server.url, self.network.chain.head()
        self.invite = Invite(run=self.run.id, rpc_urls=[server.url]).text()

    def validator(self):
        app = make_app("validator")

        @app.get(run_path(0) + "/rounds/{round}/pay/{wallet}")
        def pay(wallet: str) -> PayProof:
            if not self.validators_up:
                raise Unreachable("gone")
            for proof in self.proofs:
                if proof.pay.wallet == wallet:
                    return proof
            raise HTTPException(404)

        @app.post(run_path(0) + "/relay")
        def relay(relayed: Relayed) -> Intake:
            self.run.relay(VALIDATORS[0], relayed)
            return Intake()

        return app

    def pay(self, *entries):
        root, self.proofs = pay_tree(*((wallet, a * TOKEN, b * TOKEN) for wallet, a, b in entries))
        settle(self.run, pay_root=root, pay_total=100 * TOKEN)


@pytest.fixture(scope="module")
def served():
    with contextlib.ExitStack() as stack:
        yield World(stack)


@pytest.fixture
def world(served):
    served.evm.rewind(served.start)
    served.validators_up = True
    return served


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def gradmint(capsys, monkeypatch, tmp_path):
    """Runs a command as `who`, and gives its JSON; or, if it is expected to fail, its message."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(keys.PASSWORD_VARIABLE, "pässword")
    monkeypatch.setattr(keys, "SCRYPT_WORK", 16)

    def run(*arguments, who=None, status=0, stdin=None):
        if who:
            path = tmp_path / who.address / "wallet.json"
            if not path.exists():
                keys.create_wallet(path, "pässword", bytes(who.key))
            arguments += ("--wallet", path.parent)
        monkeypatch.setattr("sys.stdin", stdin or io.StringIO())
        assert main.run([*map(str, arguments), "--json"]) == status, capsys.readouterr()
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return run


def test_a_new_wallet_is_a_standard_keystore_and_is_never_replaced(gradmint, tmp_path):
    made = gradmint("wallet", "new")
    path = tmp_path / ".gradmint" / "wallet.json"
    assert Account.from_key(Account.decrypt(path.read_text(), "pässword")).address == made["address"]
    assert "already exists" in gradmint("wallet", "new", status=2)
    assert gradmint("wallet", "show") == {"address": made["address"]}


def test_a_wallet_is_not_made_without_a_password(gradmint, monkeypatch):
    monkeypatch.delenv(keys.PASSWORD_VARIABLE)
    assert keys.PASSWORD_VARIABLE in gradmint("wallet", "new", status=2)
    assert "wallet new" in gradmint("wallet", "show", status=2)


def test_import(gradmint, tmp_path):
    key = MINER.key.to_0x_hex()
    (tmp_path / "key.txt").write_text(key + "\r\n", "utf-8-sig")
    (tmp_path / "theirs.json").write_text(json.dumps(Account.encrypt(key, "pässword", "pbkdf2", 10), indent=2))
    for number, source in enumerate([[tmp_path / "key.txt"], [tmp_path / "theirs.json"], []]):
        made = gradmint("wallet", "import", *source, "--wallet", tmp_path / f"{number}.json", stdin=io.StringIO(key))
        assert made["address"] == MINER.address
    assert key[2:] not in gradmint("wallet", "import", key, status=2)
    assert "not a private key" in gradmint("wallet", "import", stdin=io.StringIO(key[:-1]), status=2)


def test_send_asks_first(gradmint, world):
    send = ("wallet", "send", world.invite, OTHER.address, "1.5")
    assert "--yes" in gradmint(*send, who=MINER, status=2)
    gradmint(*send, who=MINER, stdin=Terminal("n\n"), status=main.INTERRUPTED)
    assert gain(world.network, OTHER) == 0
    assert gradmint(*send, who=MINER, stdin=Terminal("y\n"))["amount"] == str(3 * TOKEN // 2)
    gradmint(*send, "--yes", who=MINER)
    assert gain(world.network, OTHER) == 3 * TOKEN


def test_send_refuses_mistakes(gradmint, world, monkeypatch):
    def refusal(to, amount, who=MINER):
        return gradmint("wallet", "send", "--yes", world.invite, to, amount, who=who, status=2)

    assert "checksum" in refusal("0x" + OTHER.address[2:].swapcase(), "1")
    assert "lost for good" in refusal(world.network.token.address, "1")
    assert "lost for good" in refusal(NOBODY, "1")
    assert "not an amount" in refusal(OTHER.address, "1,500")
    assert "is zero" in refusal(OTHER.address, "0")
    assert "holds only 1000000 tokens" in refusal(OTHER.address, "1000000.1")
    assert "can't pay for gas" in refusal(OTHER.address, "1", GASLESS)
    monkeypatch.setenv(keys.PASSWORD_VARIABLE, "another")
    assert "wrong password" in refusal(OTHER.address, "1")
    assert world.network.chain.head() == world.start


@pytest.mark.parametrize("who", [MINER, GASLESS], ids=["with gas", "relayed"])
def test_bond_claim_and_unbond(gradmint, world, who):
    def wallet(action, *arguments):
        return gradmint("wallet", action, world.invite, *arguments, who=who)

    assert (wallet("bond", "10", "--yes")["transaction"] is None) == (who is GASLESS)
    assert wallet("claim")["amount"] == "0"
    world.pay((who, 7, 2), (OTHER, 1, 0))
    assert wallet("unbond", "--yes") == {"returned": "0", "waiting": True}
    expected = {"balance": WEALTH - 10 * TOKEN, "bonded": 10 * TOKEN, "claimable": 7 * TOKEN, "retained": 2 * TOKEN}
    shown = wallet("show")
    assert ({name: int(shown[name]) for name in expected}, shown["leaving"]) == (expected, True)
    assert wallet("claim", "--to", OTHER.address, "--yes")["amount"] == str(7 * TOKEN)
    settle(world.run, closes=True)
    assert wallet("unbond") == {"returned": str(10 * TOKEN), "waiting": False}
    wallet("claim")
    assert (gain(world.network, who), gain(world.network, OTHER)) == (2 * TOKEN, 7 * TOKEN)


def test_a_saved_proof_claims_with_every_validator_gone(gradmint, world):
    world.pay((MINER, 7, 0), (GASLESS, 3, 0), (OTHER, 1, 0))
    gradmint("wallet", "show", world.invite, who=MINER)
    proof = gradmint("wallet", "show", world.invite, "--address", GASLESS.address)["proof"]
    world.pay((MINER, 8, 0), (GASLESS, 4, 0), (OTHER, 2, 0))
    world.validators_up = False

    assert gradmint("wallet", "show", world.invite, who=OTHER)["claimable"] is None
    assert "too few validators" in gradmint("wallet", "claim", world.invite, who=OTHER, status=3)
    gradmint("wallet", "claim", world.invite, who=MINER)
    stolen = gradmint("wallet", "claim", "--proof", proof, "--to", OTHER.address, "--yes", who=OTHER, status=2)
    assert "only the wallet" in stolen
    words = {"~/.gradmint/proofs/FILE.json": proof}
    gradmint(*shown("gradmint wallet claim --proof ~/.gradmint/proofs/FILE.json", words), who=OTHER)
    assert [gain(world.network, who) for who in (MINER, GASLESS, OTHER)] == [7 * TOKEN, 3 * TOKEN, 0]

    os.truncate(proof, 100)
    assert "is damaged" in gradmint("wallet", "claim", "--proof", proof, who=OTHER, status=2)


def test_unbond_is_the_way_out_of_a_dead_run(gradmint, world):
    world.run.bond(MINER, 10)
    world.run.challenge(MINER, bytes(32), 0, 5)
    world.evm.advance(GENESIS.dead_timeout_days * DAY_S)
    assert "Close it for everyone" in gradmint("wallet", "unbond", world.invite, who=MINER, status=2)
    assert gradmint("wallet", "unbond", world.invite, "--yes", who=MINER)["returned"] == "15"
    assert gain(world.network, MINER) == 0


def test_the_wallet_of_a_hidden_node_is_not_used_in_the_open(gradmint, world, tmp_path):
    gradmint("wallet", "show", who=MINER)
    keep_cover(tmp_path / MINER.address, Route(tor=True))
    assert "--tor" in gradmint("wallet", "show", world.invite, who=MINER, status=2)


def test_delegate(gradmint, world):
    line = shown("gradmint wallet delegate INVITE KEY --last-round 5000", INVITE=world.invite, KEY="ab" * 32)
    printed = gradmint(*line, "--yes", who=MINER)
    assert "for good" in gradmint("wallet", "delegate", world.invite, "ab" * 32, who=MINER, status=2)
    delegation = Delegation(**printed)
    assert (delegation.wallet, delegation.miner, delegation.last_round) == (address_of(MINER), b"\xab" * 32, 5000)
    assert delegation_holds(world.run.id, delegation)
    assert "not a mining key" in gradmint("wallet", "delegate", world.invite, "ab", who=MINER, status=2)


def test_network_deploy(gradmint, world, tmp_path):
    genesis = tmp_path / "genesis.toml"
    genesis.write_text(f'[[validators]]\naddress = "{OTHER.address}"\nstake = 240e6\nurl = "https://v.example"')
    assert "--rpc" in gradmint("network", "deploy", genesis, who=MINER, status=2)
    assert "can't pay" in gradmint("network", "deploy", genesis, "--rpc", world.rpc_url, who=GASLESS, status=2)
    deployed = gradmint("network", "deploy", genesis, "--rpc", world.rpc_url, who=MINER)
    network = Network(world.network.chain, deployed["network"])
    assert network.token.address == deployed["token"].lower()
    assert network.stakes.status(OTHER.address).stake == int(deployed["staked"]) == 240_000_000 * TOKEN
    for url, cause in (("http://0.0.0.0:8640", "others reach"), ("http://v.example:86400", "not a usable URL")):
        genesis.write_text(f'[[validators]]\naddress = "{OTHER.address}"\nstake = 240e6\nurl = "{url}"')
        assert cause in gradmint("network", "deploy", genesis, "--rpc", world.rpc_url, who=MINER, status=2)


def test_a_key_in_another_encoding_is_named_and_a_missing_wallet_points_to_the_nodes(tmp_path):
    (tmp_path / "key.txt").write_text("ab" * 32, "utf-16")
    assert "save it as UTF-8" in call("wallet", "import", tmp_path / "key.txt", status=2).text
    keys.service_wallet(tmp_path / "node")
    assert f"--wallet {tmp_path}/node" in call("wallet", "show", "--wallet", tmp_path / "wallet.json", status=2).text


@pytest.mark.parametrize("wrapped", ['"{}"', "“{}”", "`{}`", "<{}>", "{}."])
def test_an_invite_is_read_with_what_was_copied_around_it(world, wrapped):
    assert Invite.parse(wrapped.format(world.invite)) == Invite.parse(world.invite)

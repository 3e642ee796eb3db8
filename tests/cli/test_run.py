"""The `run` commands that touch a chain. One real blob server stands in for the validators."""

import contextlib
import io
import threading

import pytest
from eth_account import Account

from gradmint_cli.devnet.chain import ChainServer, EmbeddedChain
from gradmint_contracts import Chain, deploy
from gradmint_contracts.chain import address_of
from gradmint_network import keys
from gradmint_network.blob_routes import blob_routes
from gradmint_network.blobs import BlobStore
from gradmint_network.server import make_app, serving
from gradmint_protocol.invite import Invite
from gradmint_protocol.records import TOKEN
from support.commands import call
from support.deployment import CREATOR, DAY_S, GASLESS, GENESIS, MINER, OTHER, TERMS, VALIDATORS, WITH_GAS, gain, settle
from support.devnet import TINY, prose
from support.manual import shown

SPEC = 'preset = "nano"\ndata = "text.txt"\nname = "mine\\u001b[2J"\n' + "".join(
    f"{k} = {v}\n" for k, v in TINY.items()
)


class World:
    def __init__(self, stack, folder):
        self.folder, self.evm = folder, EmbeddedChain(fund=WITH_GAS)
        server = stack.enter_context(ChainServer(self.evm))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        app = make_app("validator")
        app.include_router(blob_routes(BlobStore(folder / "blobs"), lambda address: None, folder / "scratch"))
        url = stack.enter_context(serving(app))
        genesis = GENESIS.but(validators=[founder.but(url=url) for founder in GENESIS.validators])
        self.network = deploy(Chain(self.evm.post), CREATOR, genesis)
        self.rpc, self.named = server.url, ("--rpc", server.url, "--contract", self.network.address)
        prose(folder / "text.txt")
        self.created = self.create(SPEC, "--yes", publish=folder / "blobs")
        self.invite, self.run, self.start = (
            self.created.document["invite"],
            self.network.run(0),
            self.network.chain.head(),
        )

    def wallet(self, account):
        if not (folder := self.folder / account.address).exists():
            keys.create_wallet(folder / "wallet.json", "password", bytes(account.key))
        return folder

    def create(self, spec, *options, publish, who=CREATOR, **expected):
        (path := self.folder / "run.toml").write_text(spec)
        return call(
            "run", "create", path, *self.named, "--publish", publish, "--wallet", self.wallet(who), *options, **expected
        )

    def send(self, who, command, *arguments, **expected):
        option = "--dir" if command == "approve" else "--wallet"
        return call("run", command, self.invite, *arguments, option, self.wallet(who), "--yes", **expected)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv(keys.PASSWORD_VARIABLE, "password")
        patch.setattr(keys, "SCRYPT_WORK", 16)
        yield World(stack, tmp_path_factory.mktemp("run"))


@pytest.fixture
def world(served, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    served.evm.rewind(served.start)
    return served


def test_a_created_run_can_be_followed_from_its_invite_alone(world):
    text = world.created.text
    assert text.index("becomes public") < text.index("Created run") and "Warning" not in text
    assert call("run", "invite", 0, *world.named).document["invite"] == world.invite
    shown = call("run", "show", world.invite)
    assert [shown.document[key] for key in ("name", "state", "progress")] == ["mine\x1b[2J", "unfunded", 0]
    assert shown.document["spec"]["model"]["width"] == 32 and "\x1b" not in shown.text
    assert call("verify", world.invite).document["corpus_blobs"] > 1


def test_a_run_can_continue_a_checkpoint(world, tmp_path):
    call("export", world.invite, "--out", tmp_path / "first")
    spec = f'preset = "continue"\ndata = "text.txt"\ncheckpoint = "{tmp_path}/first"\n'
    spec += "[work]\nsequence_length = 16\nmax_size = 1"
    made = world.create(spec, "--yes", publish=world.folder / "blobs")
    assert "checkpoint become public" in made.text and made.document["number"] == 1
    call("export", made.document["invite"], "--out", tmp_path / "second")
    found = call("verify", made.document["invite"], "--model", tmp_path / "second").document
    assert found["imported"] and "checkpoint" in found["trusted"][-1]


def test_nothing_is_published_unless_the_run_can_be_created(world, tmp_path):
    def refusal(spec, *options, **more):
        return world.create(spec, *options, publish=tmp_path / "blobs", status=2, **more).text

    assert "add --yes" in refusal(SPEC)
    assert "skipping would pay" in refusal(SPEC + "terms.replay_factor = 1", "--yes")
    assert "pay for gas" in refusal(SPEC, "--yes", who=GASLESS)
    assert "too small" in refusal(SPEC + "work.max_size = 4000", "--yes")
    assert "no Gradmint contract" in refusal(SPEC, "--yes", "--contract", Account.create().address)
    assert not (tmp_path / "blobs").exists() and world.network.run_count() == 1


@pytest.mark.parametrize(
    "keyed", ["http://{}/v2/0123456789abcdef0123456789abcdef", "http://{}/?key=s3", "http://me:s3@{}"]
)
def test_an_rpc_url_with_a_key_is_warned_of_and_can_be_kept_out_of_the_invite(world, keyed):
    named = "--rpc", keyed.format(world.rpc.removeprefix("http://")), "--contract", world.network.address
    assert "API key" in call("run", "invite", 0, *named).text
    words = {"NUMBER": 0, "URL": named[1], "ADDRESS": named[3], "PUBLIC_URL": world.rpc}
    found = call(*shown("gradmint run invite NUMBER --rpc URL --contract ADDRESS --invite-rpc PUBLIC_URL", words))
    assert "API key" not in found.text and Invite.parse(found.document["invite"]).rpc_urls == (world.rpc,)


def test_create_warns_of_a_key_before_it_asks(world, tmp_path):
    text = world.create(SPEC, "--invite-rpc", f"{world.rpc}/?key=s3", publish=tmp_path, status=2).text
    assert text.index("API key") < text.index("Publish it")


def test_the_list_holds_runs_whose_spec_nobody_serves(world):
    other = world.network.create_run(OTHER, b"\1" * 32, TERMS)
    other.fund(OTHER, TOKEN)
    listed = call("run", "list", *world.named)
    assert [(run["name"], run["state"]) for run in listed.document["runs"]] == [
        ("mine\x1b[2J", "unfunded"),
        (None, "open"),
    ]
    assert call("run", "list", world.invite) == listed and "\x1b" not in listed.text
    assert call("run", "show", Invite(run=other.id, rpc_urls=[world.rpc]).text()).document["funds"] == str(TOKEN)
    assert "no run 2" in call("run", "invite", 2, *world.named, status=2).text


def test_a_quorums_votes_reserve_the_emission(world):
    votes = [world.send(validator, "approve", 5).document for validator in VALIDATORS[:3]]
    assert [(vote["share"], vote["reserved"]) for vote in votes] == [(0.25, "0"), (0.5, "0"), (0.75, str(5 * TOKEN))]
    assert "not a validator" in world.send(OTHER, "approve", 5, status=2).text


def test_unspent_funds_and_grants_come_back_once_the_run_closes(world):
    assert world.send(CREATOR, "fund", "30.5").document["funds"] == str(305 * TOKEN // 10)
    for miner in (MINER, OTHER, MINER):
        world.send(CREATOR, "grant", miner.address, 2)
    assert world.run.position(address_of(MINER)).granted == 4 * TOKEN
    assert "only the run's creator" in world.send(OTHER, "grant", MINER.address, 2, status=2).text
    assert "is open" in world.send(CREATOR, "refund", status=2).text
    settle(world.run, pay_total=TOKEN // 2, closes=True)
    assert world.send(CREATOR, "refund").document == {"funds": str(30 * TOKEN), "grants": str(6 * TOKEN)}
    assert world.send(CREATOR, "refund").document == {"funds": "0", "grants": "0"}
    assert gain(world.network, CREATOR) == -TOKEN // 2


def test_a_funder_gets_out_of_a_dead_run_alone(world):
    assert "add --yes" in call("run", "fund", world.invite, 9, "--wallet", world.wallet(OTHER), status=2).text
    world.send(OTHER, "fund", 9)
    world.evm.advance(world.network.dead_timeout_s + DAY_S)
    assert world.send(OTHER, "refund").document["funds"] == str(9 * TOKEN) and gain(world.network, OTHER) == 0

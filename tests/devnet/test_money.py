"""Challenges, bonds and claims, carried through by a live validator."""

from support.commands import call
from support.devnet import as_json, running_devnet
from support.manual import shown
from support.ports import wait_until


def test_a_false_challenge_pays_for_its_replay_and_a_gasless_miner_leaves_with_everything(tmp_path):
    # One long stint, so that the challenged job is still unvested however fast the rounds go.
    changes = {"work.stint_jobs": 32, "terms.window_rounds": 2, "timing.poll_seconds": 0.3}
    with running_devnet(tmp_path, "--miners", 1, "--rounds", 1000, changes=changes) as devnet:
        invite, node, creator = devnet.public["invite"], tmp_path / "miners" / "0", tmp_path / "creator"

        def holdings(wallet):
            return call("wallet", "show", invite, "--wallet", wallet).document

        devnet.await_progress(" round 1 ")
        before, miner = holdings(creator), holdings(node)
        as_json("audit", invite, "--round", 1, "--miner", miner["address"], "--challenge", "--wallet", creator, "--yes")
        devnet.await_progress("being replayed: challenged")
        wait_until(lambda: as_json("node", "status", "--dir", node)["jobs"][0]["state"] == "paid", "the pay", 120)
        assert int(before["balance"]) - int(holdings(creator)["balance"]) == 32 * 256 * 10**13

        words = {"INVITE": invite, "~/.gradmint/node": node, "ADDRESS": miner["address"]}
        call(*shown("gradmint wallet claim INVITE --wallet ~/.gradmint/node --to ADDRESS", words))
        call(*shown("gradmint wallet unbond INVITE --wallet ~/.gradmint/node", words), "--yes")
        log = tmp_path / "logs" / "miner-0.log"
        wait_until(lambda: "mining has ended" in log.read_text(), "the node to stop by itself", 120)
        left, status = holdings(node), as_json("node", "status", "--dir", node)
        assert left["bonded"] == left["claimable"] == status["bond"] == status["vesting"] == "0"
        assert int(left["balance"]) == int(miner["bonded"]) + int(status["earned"])

"""Real misbehaving miners and validators, on a network of four validators."""

import pytest

from gradmint_cli.devnet.kinds import CHEATS
from support.devnet import gradmint, run_devnet
from support.manual import shown

UNPROVABLE = ("two-commitments", "stale")  # neither is a recomputed mismatch, so neither is slashed
JOB_TOKENS = 4 * 4 * 16
IMPATIENT = {"timing.turn_seconds": 1.5}
ALWAYS_RECHECKED = IMPATIENT | {"pay.recheck_ppm": 1_000_000}


def assert_unharmed(devnet, rounds):
    for miner in devnet.miners(None):
        assert (miner["jobs"], miner["slashed"]) == (rounds, "0")
        assert miner["earned"] == miner["balance"] == str(rounds * JOB_TOKENS * 10**13)
    assert all(each["slashed"] == "0" for each in devnet.result["validators"] if not each["rogue"])


def test_every_cheat_loses_and_a_newcomer_earns(tmp_path):
    cheats = [word for cheat in CHEATS for word in ("--cheat", cheat)]
    devnet = run_devnet(tmp_path, "--validators", 4, "--miners", 1, "--newcomers", 1, "--rounds", 2, *cheats)
    assert_unharmed(devnet, rounds=2)
    for cheat in CHEATS:
        (miner,) = devnet.miners(cheat)
        assert miner["earned"] == "0", cheat
        assert (miner["slashed"] == "0") == (cheat in UNPROVABLE), cheat
    assert len(devnet.result["evidence"]) >= len(CHEATS) - len(UNPROVABLE)
    gradmint("audit", "--evidence", devnet.result["evidence"][0], status=1)


@pytest.mark.parametrize("rogue", ["censor", "accuse", "reroll", "silent"])
def test_one_dishonest_validator_changes_nothing(tmp_path, rogue):
    devnet = run_devnet(tmp_path, "--validators", 4, "--miners", 3, "--rounds", 3, "--rogue", rogue, changes=IMPATIENT)
    assert_unharmed(devnet, rounds=3)
    assert [each["training_tokens"] for each in devnet.result["rounds"]] == [3 * JOB_TOKENS] * 3
    assert rogue == "accuse" or devnet.result["validators"][-1]["earned"] == "0"


def test_a_validator_that_passes_without_computing_is_slashed_and_vests_no_false_work(tmp_path):
    # A quarter of the 31 jobs and half of the forced replays are dealt to the rogue.
    arguments = *shown("gradmint devnet --validators 4 --cheat skip-steps --rogue lazy"), "--miners", 4, "--rounds", 6
    devnet = run_devnet(tmp_path, *arguments, "--newcomers", 1, changes=ALWAYS_RECHECKED)
    assert_unharmed(devnet, rounds=6)
    (cheat,), rogue = devnet.miners("skip-steps"), devnet.result["validators"][-1]
    assert cheat["earned"] == "0" and int(cheat["slashed"]) > 0
    assert rogue["earned"] == "0" and int(rogue["slashed"]) > 0


def test_an_auditor_that_hides_its_openings_earns_nothing_and_upsets_no_peers_health(tmp_path):
    arguments = "--validators", 4, "--rogue", "hide", "--miners", 4, "--rounds", 8
    devnet = run_devnet(tmp_path, *arguments, changes=ALWAYS_RECHECKED | {"work.stint_jobs": 8})
    assert_unharmed(devnet, rounds=8)
    rogue, log = devnet.result["validators"][-1], (tmp_path / "logs" / "validator-0.log").read_text()
    assert rogue["earned"] == "0" and int(rogue["slashed"]) > 0
    assert "proof is not the gradient's" in log and "audits: no validator supplies" not in log

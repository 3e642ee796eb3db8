import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from safetensors.torch import load_file, save_file

from gradmint_network.keys import service_wallet
from gradmint_network.transport import BLOBS_PATH
from gradmint_protocol.chain import Bonding, Order, OrderKind
from gradmint_protocol.draws import spot_draw
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.messages import Opening
from gradmint_protocol.reports import Pass
from gradmint_protocol.units import checksummed
from gradmint_training.corpus.reader import Corpus
from gradmint_training.public_model import MergeInputs, next_model, updates_of
from gradmint_training.task import Workshop, make_engine
from support.commands import call
from support.history import History


@pytest.fixture
def history(small_devnet, tmp_path):
    return History(small_devnet, tmp_path / "devnet")


def verify(history, *options, **expected):
    return call("verify", history.folder, "--sample", 0, *options, **expected)


def failure(history, *options):
    found = verify(history, *options, status=1)
    assert not found.document["ok"] and found.document["failure"] in found.text
    return found.document["failure"]


def export(history, out):
    call("export", history.folder, "--out", out)
    return out


def test_an_honest_history_and_its_export_hold_and_an_earlier_export_does_too(history, small_devnet, tmp_path):
    history.delete(*(each.model for each in history.summaries), *(each.book for each in history.summaries[:-1]))
    found = verify(history, "--sample", 100, "--model", export(history, tmp_path / "last")).document
    counts = [found[name] for name in ("merges_recomputed", "merges_trusted", "jobs_merged", "jobs_replayed")]
    assert found["ok"] and counts == [4, 0, 8, 8] and found["settlements"] == history.state.round
    assert (found["model_hash"], found["exported_round"]) == (small_devnet.result["model_hash"], 4)
    earlier = History(small_devnet, tmp_path / "earlier")
    earlier.end_after(2)
    assert verify(history, "--model", export(earlier, tmp_path / "second")).document["exported_round"] == 2


def test_one_change_to_an_export_is_named(history, tmp_path):
    true = export(history, tmp_path / "true")
    for name, place in (("model.layers.0.mlp.up_proj.weight", (5, 7)), ("model.norm.weight", (3,))):
        tensors = load_file(true / "model.safetensors")
        tensors[name][place] = tensors[name][place].nextafter(tensors[name][place] + 1)
        save_file(tensors, (changed := shutil.copytree(true, tmp_path / name)) / "model.safetensors")
        assert f"{name} differs in 1 of its weights, first at {list(place)}" in failure(history, "--model", changed)
    for file, change in (("config.json", {"rope_theta": 5000.0}), ("tokenizer.json", {"normalizer": {"type": "NFC"}})):
        changed = shutil.copytree(true, tmp_path / file) / file
        changed.write_text(json.dumps(json.loads(changed.read_text()) | change))
        assert file in failure(history, "--model", changed.parent).rpartition("'s, ")[2]


BLOBS = {
    "the spec": lambda history: history.state.spec,
    "the corpus, chunk 1 of": lambda history: next(Corpus(history.spec.corpus, history.fetch).blobs())[0],
    "the settlement of round 0": lambda history: history.records[0].summary,
    "the settlement of round 1": lambda history: history.summaries[1].proposal,
    "the merge of round 1": lambda history: history.summaries[1].download,
    "in round 2": lambda history: history.job(2, history.honest).update,
}


@pytest.mark.parametrize("place", BLOBS)
def test_a_changed_blob_fails_where_it_lies_and_a_missing_one_is_no_verdict(history, place):
    history.change(address := BLOBS[place](history))
    assert place in failure(history) and history.copies(address)
    history.delete(address)
    missing = verify(history, status=3)
    assert place in missing.text and missing.document is None


@pytest.fixture
def mirror(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_mirror_supplies_a_true_copy_and_is_named_for_a_false_one(history, mirror, tmp_path):
    update = history.job(2, history.honest).update
    served = tmp_path / "mirror" / BLOBS_PATH.strip("/") / update.hex()
    served.parent.mkdir(parents=True)
    served.write_bytes(history.fetch(update))
    history.change(update)
    assert verify(history, "--mirror", mirror).document["merges_recomputed"] == 4
    served.write_bytes(history.fetch(update))
    history.delete(update)
    assert mirror in failure(history, "--mirror", mirror)


def test_merges_whose_updates_were_pruned_are_said_to_be_trusted(history):
    history.delete(*(job.update for job in history.seal(1).commitments), history.proposal(1).merge.outer)
    found = verify(history).document
    assert found["merges_trusted"] >= 2 and found["merges_trusted"] + found["merges_recomputed"] == 4
    assert "pruned" in found["trusted"][-1]
    history.end_after(2)
    assert "in round 1 can't be checked" in verify(history, status=3).text


def with_facts(history, **changes):
    return {"proposal": history.proposal(1).but(facts=history.proposal(1).facts.but(**changes))}


def with_merge(history, **changes):
    return {"proposal": history.proposal(1).but(merge=history.proposal(1).merge.but(**changes))}


def richer(history):
    return tuple(member.but(stake=member.stake + 1) for member in history.proposal(1).facts.committee)


FORGERIES = {
    "its pay total on chain": lambda history: {"pay_total": 1},
    "its model on chain": lambda history: {"model": history.spec.first_model},
    "closes the run": lambda history: {"closes": True},
    "its slashes": lambda history: {"orders": (Order(kind=OrderKind.SLASH_MINER, account=history.honest, own=1),)},
    "'training_tokens'": lambda history: {"summary": history.summaries[1].but(training_tokens=10**9)},
    "about the bondings": lambda history: with_facts(history, bondings=(Bonding(wallet=history.cheat, own=1),)),
    "about the funds": lambda history: with_facts(history, funds=10**30),
    "about the committee": lambda history: with_facts(history, committee=richer(history)),
    "outside its round": lambda history: with_facts(history, block=10**6),
    "its 'model' is not": lambda history: with_merge(history, model=history.summaries[2].model),
    "its 'eval_loss' is not": lambda history: with_merge(history, eval_loss=0.5),
}


@pytest.mark.parametrize("fault", FORGERIES)
def test_a_false_settlement_fails_though_every_validator_signed_it(history, fault):
    history.resettle(1, **FORGERIES[fault](history))
    assert "of round 1: " in (found := failure(history)) and fault in found


def test_a_false_job_that_the_quorum_merged_is_found_by_the_sample(history):
    proposal, false, account = history.proposal(1), history.job(1, history.cheat), service_wallet(history.validators[0])
    (report,) = proposal.reports
    draw = spot_draw(report.link, report.seal, false.miner)
    opening = Opening(commitment=false.hash(), draw=draw, contents=ZERO_HASH)
    passed = Pass(miner=false.miner, drawn_by=report.auditor, link=report.link, opening=opening, proof=ZERO_HASH)
    report = report.but(passes=(*report.passes, passed), doubts=(), confirmed=()).signed(account.key)
    updates = updates_of(sorted(history.seal(1).commitments, key=lambda job: job.miner))
    inputs = MergeInputs(model=history.spec.first_model, outer=ZERO_HASH, updates=updates)
    workshop = Workshop(history.spec, history.fetch, make_engine(history.spec, "cpu", compile="never"))
    history.resettle(1, proposal.but(reports=(report,), merge=next_model(workshop, inputs, history.store)))
    assert verify(history).document["jobs_merged"] == 3
    assert f"the job of {checksummed(history.cheat)} in round 1: it was merged" in failure(history, "--sample", 3)

"""The whole loop, through the commands that users type."""

import json
import math
import shutil
import signal

import httpx
import psutil
import pytest
import torch
from web3 import Web3

from support.commands import call
from support.devnet import TINY, as_json, gradmint, prose, run_devnet, running_devnet
from support.llamas import tiny_llama
from support.manual import shown

BALANCE_OF = [
    {
        "type": "function",
        "name": "balanceOf",
        "stateMutability": "view",
        "inputs": [{"name": "owner", "type": "address"}],
        "outputs": [{"name": "", "type": "uint256"}],
    }
]


def test_the_model_improves_and_only_honest_work_is_merged(small_devnet):
    result = small_devnet.result
    assert [each["round"] for each in result["rounds"]] == [1, 2, 3, 4]
    assert result["rounds"][-1]["eval_loss"] < result["first_eval_loss"] - 1
    assert {each["training_tokens"] for each in result["rounds"]} == {2 * 4 * 4 * 16}
    for miner in small_devnet.miners(None):
        assert (miner["jobs"], miner["slashed"]) == (4, "0")
        assert miner["earned"] == miner["balance"] == str(4 * 256 * 10**13)
        assert all(miner["bytes"].values())


def test_skipped_steps_are_caught_by_recomputation_and_slashed(small_devnet):
    (cheat,) = small_devnet.miners("skip-steps")
    assert cheat["earned"] == "0" and int(cheat["slashed"]) > 0
    assert "is not the one committed to" in (small_devnet.folder / "logs" / "validator-0.log").read_text()
    status = as_json("node", "status", "--dir", small_devnet.folder / "miners" / "2")
    assert [(job["verdict"], job["state"]) for job in status["jobs"]] == [("fraud", "unpaid")]


def test_transformers_loads_the_export_and_gets_the_networks_loss(small_devnet, tmp_path):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from gradmint_training.corpus.prepare import open_prepared

    folder = shutil.copytree(small_devnet.folder, tmp_path / "devnet")
    exported = as_json(*shown("gradmint export DIR --out model", DIR=folder), cwd=tmp_path)
    assert exported["model_hash"] == small_devnet.result["model_hash"]
    model, tokenizer = (kind.from_pretrained(tmp_path / "model") for kind in (AutoModelForCausalLM, AutoTokenizer))
    assert tokenizer.decode(tokenizer("Naïve text")["input_ids"]) == "Naïve text"
    corpus = open_prepared(folder / "corpus")
    stride = (corpus.manifest.held_out_tokens - 1) // 8
    rows = torch.stack([torch.from_numpy(corpus.held_out(row * stride, 17)) for row in range(8)])
    loss = model(rows, labels=rows).loss.item()
    assert math.isclose(loss, small_devnet.result["rounds"][-1]["eval_loss"], rel_tol=0.01)
    assert "already holds" in gradmint("export", folder, "--out", tmp_path / "model", status=2).stderr


def test_ctrl_c_leaves_nothing_and_the_run_resumes_to_balances_that_all_agree_on(tmp_path):
    first = shown("gradmint devnet --cheat skip-steps --rounds 6 --keep")
    with running_devnet(tmp_path, *first, "--miners", 1, "--newcomers", 1) as devnet:
        devnet.await_progress("round 2 ")
        children = psutil.Process(devnet.process.pid).children(recursive=True)
        assert len(children) >= 5
        devnet.process.send_signal(signal.SIGINT)
        assert devnet.process.wait(30) == 130
        assert not psutil.wait_procs(children, timeout=2)[1]
        assert "Traceback" not in devnet.progress

    with running_devnet(tmp_path, *shown("gradmint devnet --data book.txt --rounds 6 --keep")) as devnet:
        result, public = devnet.finish().result, devnet.public
        assert len(result["rounds"]) == 6
        token = Web3(Web3.HTTPProvider(public["rpc_url"])).eth.contract(public["token"], abi=BALANCE_OF)
        assert result["miners"][2]["earned"] == "0"
        for index, miner in enumerate(result["miners"][:2]):
            balance = token.functions.balanceOf(miner["address"]).call()
            account = httpx.get(f"{public['ledger_url']}/v1/accounts/{miner['address']}").json()
            status = as_json("node", "status", "--dir", tmp_path / "miners" / str(index))
            assert miner["slashed"] == "0" and balance > 0
            assert str(balance) == miner["earned"] == account["balance"] == status["earned"]
            assert account["vesting"] == account["claimable"] == status["vesting"] == "0"
        paid = sum(int(each["earned"]) for each in result["miners"] + result["validators"])
        assert httpx.get(f"{public['ledger_url']}/v1/token").json()["minted"] == str(paid)

        children = psutil.Process(devnet.process.pid).children(recursive=True)
        devnet.process.kill()
        assert not psutil.wait_procs(children, timeout=10)[1]


def test_a_checkpoint_is_continued_and_its_history_holds(tmp_path):
    tiny_llama(tmp_path / "HuggingFaceTB" / "SmolLM2-135M")
    line = shown("gradmint devnet --model HuggingFaceTB/SmolLM2-135M --data book.txt --rounds 2")
    own_shape = {key: None for key in TINY if key.startswith("model.")}
    devnet = run_devnet(tmp_path / "net", *line, "--miners", 1, changes=own_shape, cwd=tmp_path)
    assert devnet.result["rounds"][-1]["eval_loss"] < devnet.result["first_eval_loss"]
    call("export", devnet.folder, "--out", tmp_path / "model")
    assert call("verify", devnet.folder, "--model", tmp_path / "model").document["imported"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--data", "missing.txt"], "missing.txt"),
        (["--data", "empty.txt"], "is empty"),
        (["--data", "small.txt"], "too small"),
        (["--miners", "0"], "--miners"),
        (["--rounds", "many"], "--rounds"),
        (["--cheat", "bribe"], "skip-steps"),
        (["--model", "nanoo"], "nano"),
        (["--data", "text.txt", "--set", "work.stepz=3"], "work.stepz: unknown key"),
        (["--data", "text.txt", "--device", "toaster"], "toaster"),
        (["--rogue", "lazy"], "--validators 4"),
        (["--broker", "amqp://127.0.0.1"], "Redis"),
        (["--colour"], "--colour"),
    ],
)
def test_bad_input_gets_one_line_and_status_two(tmp_path, arguments, cause):
    (tmp_path / "empty.txt").touch()
    (tmp_path / "small.txt").write_text("To be, or not to be. " * 50)
    prose(tmp_path / "text.txt")
    done = gradmint("devnet", "--dir", "net", *arguments, "--json", cwd=tmp_path, status=2)
    assert done.stdout == "" and len(done.stderr.splitlines()) == 1 and cause in done.stderr
    assert not (tmp_path / "net").exists()


def test_resuming_with_other_options_is_refused(small_devnet):
    before = (small_devnet.folder / "plan.json").read_text()
    assert "another --miners" in gradmint("devnet", "--dir", small_devnet.folder, "--miners", 7, status=2).stderr
    assert json.loads(before) == json.loads((small_devnet.folder / "plan.json").read_text())


def test_a_folder_with_other_things_in_it_is_left_alone(tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus" / "mine.txt").write_text("precious")
    assert "already holds" in gradmint("devnet", "--dir", tmp_path, status=2).stderr
    assert (tmp_path / "corpus" / "mine.txt").read_text() == "precious"

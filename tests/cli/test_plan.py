import math
import subprocess
import sys

import pytest

from gradmint_cli import main
from gradmint_cli.planning import inputs
from gradmint_cli.planning.scenario import Subject
from gradmint_contracts.genesis import Genesis
from gradmint_engine.bench import SIZES
from gradmint_engine.config import parameter_count
from gradmint_protocol.enrolment import steady_bond
from gradmint_protocol.shards import BLOCK_TOKENS
from gradmint_training.corpus.tree import CHUNK_TOKENS
from support.commands import call
from support.llamas import tiny_llama


def plan(*arguments):
    return call("plan", *arguments).document


def share(*arguments):
    return plan(*arguments)["groups"][0]["training_share"]


def bases(*arguments):
    return {each["name"]: each["basis"] for each in plan(*arguments)["inputs"]}


def test_it_imports_neither_torch_nor_web3():
    code = "from gradmint_cli.main import run, sys; run(['plan']); assert not {'torch', 'web3'} & set(sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "× the data centre's" in done.stdout and "extrapolated" in done.stdout


def test_the_1b_preset_suits_home_links_with_no_limit_broken():
    for link in ("300", "300/20"):
        assert plan("--link", link)["limits"] == []
    assert share() >= 0.85 > share("--set", "timing.job_seconds=600")
    assert share() > share("--link", "300/20") > share("--tor")


def test_the_multiple_is_the_ratio_of_times_with_audits_on_top():
    found = plan("--group", "miners=3,gpu=h100,devices=2,link=10000", "--group", "miners=20,gpu=3060,tor")
    cost, round = found["cost"], found["round"]
    assert math.isclose(
        cost["multiple"], found["seconds"] / found["data_centre"]["seconds"] * cost["factors"]["audits"]
    )
    assert all(factor > 1 for factor in cost["factors"].values())
    assert math.isclose(round["seconds"], sum(round["phases"].values()))
    work = Subject.parse("1b").spec.work
    assert round["tokens"] == sum(group["miners"] * work.tokens(group["size"]) for group in found["groups"])


def test_audits_cost_a_step_a_job_and_the_floor_of_replays():
    alone, pair = (plan("--validators", n, "--set", "work.steps=100")["cost"]["factors"]["audits"] for n in (1, 2))
    assert math.isclose(alone, 1 + 0.01 + 0.005)
    assert math.isclose(pair, 1 + (0.01 + 2 * 0.005) * 1.05)


def test_size_pay_and_bond_follow_speed():
    fast, slow = plan("--group", "gpu=16000/s", "--group", "gpu=2000/s")["groups"]
    assert 8 * slow["size"] <= fast["size"] <= 8 * (slow["size"] + 2) and fast["training_share"] > 0.8
    spec = Subject.parse("1b").spec
    for group in (fast, slow):
        assert (int(group["pay"]), int(group["bond"])) == (
            spec.job_pay(group["size"]),
            steady_bond(spec, group["size"]),
        )


def test_a_miners_traffic_stays_flat_up_to_100000_miners_and_the_limits_are_named():
    few, many = plan(), plan("--miners", 100_000)
    assert few["groups"][0]["bytes"] == many["groups"][0]["bytes"]
    assert math.isclose(many["validator"]["bytes_in"] / few["validator"]["bytes_in"], 100_000 / 8)
    for cure in ("work.max_miners", "--workers", "merge"):
        assert any(cure in limit for limit in many["limits"])


def test_a_model_too_large_for_its_devices_is_said_to_be():
    assert any("too much for 4090" in limit for limit in plan("--model", "7B")["limits"])
    assert plan("--model", "7e9")["parameters"] == 7 * 10**9


def test_only_a_measured_device_at_a_measured_size_is_called_measured():
    assert bases("--gpu", "h100", "--model", "135m")["speed of h100"] == "measured"
    assert bases("--gpu", "h100", "--model", "500m")["speed of h100"] == "extrapolated"
    assert bases()["speed of 4090"] == "extrapolated"
    assert bases("--gpu", "9k/s")["speed of 9k/s"] == "given"


def test_figures_copied_from_code_that_is_slow_to_import_still_match_it():
    assert Genesis.model_fields["confirmations"].default == inputs.CONFIRMATIONS
    assert BLOCK_TOKENS == CHUNK_TOKENS
    counts = {parameter_count(size.config) for size in SIZES.values()}
    assert {speed.parameters for device in inputs.DEVICES.values() for speed in device.speeds} <= counts


@pytest.mark.parametrize(
    "arguments",
    [
        "--model nano --gpu cpu --miners 1 --validators 1",
        "--model 1k --tokens 1k",
        "--devices 4096 --gpu h100 --miners 100000 --validators 1000",
        "--set work.steps=1 --set recipe.density=1 --set work.stint_jobs=1",
        "--link 0.01 --validator-link 1e6",
    ],
)
def test_extremes_give_a_plan(arguments, capsys):
    found = plan(*arguments.split())
    assert 1 < found["cost"]["multiple"] < math.inf and all(0 < g["training_share"] < 1 for g in found["groups"])
    assert main.run(["plan", *arguments.split()]) == 0 and "nan" not in capsys.readouterr().out.split()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--model huge", "nano"),
        ("--model 1e999", "parameters"),
        ("--miners 100001", "--miners"),
        ("--group miners=60k --group miners=60k", "120,000"),
        ("--group miners=1.5", "whole"),
        ("--group colour=red", "colour"),
        ("--gpu 4080", "15000/s"),
        ("--gpu cpu", "smallest job"),
        ("--link 0", "Mbit/s"),
        ("--link 300M", "unit"),
        ("--link 300/", "Mbit/s"),
        ("--tokens nan", "tokens"),
        ("--set work.stepz=1", "unknown key"),
        ("--set work.steps", "TOML"),
        ("--set model.layers=2", "--model"),
    ],
)
def test_bad_input_gets_one_line_with_its_cause(arguments, cause):
    printed = call("plan", *arguments.split(), status=2)
    assert printed.document is None and len(printed.text.splitlines()) == 1 and cause in printed.text


def test_a_spec_or_a_number_of_rounds_sets_the_runs_length(tmp_path):
    by_tokens = plan("--tokens", "200b")
    by_rounds = plan("--set", f"work.rounds={by_tokens['rounds']}")
    assert by_rounds["seconds"] == by_tokens["seconds"]
    assert by_rounds["cost"]["multiple"] == pytest.approx(by_tokens["cost"]["multiple"], rel=0.01)
    assert "only one" in call("plan", "--tokens", "1t", "--set", "work.rounds=9", status=2).text
    (tmp_path / "run.toml").write_text('preset = "135m"\ndata = "corpus"\nmodel.layers = 15\nwork.rounds = 7')
    found = plan(tmp_path / "run.toml")
    assert (found["rounds"], found["parameters"] // 10**6) == (7, 81)


def test_pretrained_weights_are_planned_at_their_slower_step(tmp_path):
    def cost(model, *options):
        (tmp_path / "run.toml").write_text(f'data = "corpus"\n{model}')
        found = plan(tmp_path / "run.toml", *options)
        return found["cost"]["factors"]["exact_arithmetic"], [each["name"] for each in found["inputs"]]

    tiny_llama(tmp_path / "llama")
    fresh, continued = 'preset = "nano"', 'preset = "continue"\ncheckpoint = "llama"'
    for options in ((), ("--gpu", "15000/s")):
        (plain, plain_inputs), (slower, slower_inputs) = cost(fresh, *options), cost(continued, *options)
        assert slower == pytest.approx(plain / inputs.IMPORTED_SPEED)
        assert set(slower_inputs) - set(plain_inputs) == {"pretrained weights"}


def test_workers_share_a_large_merge_and_no_small_one():
    def merge(miners, workers):
        return plan("--miners", miners, "--workers", workers)["round"]["phases"]["merge"]

    assert merge(100, 8) == merge(100, 1) and merge(1000, 8) < merge(1000, 1) / 6

import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

from gradmint_engine.baseline import Baseline
from gradmint_engine.checkpoint import load_checkpoint, save_checkpoint
from gradmint_engine.config import OptimiserConfig
from gradmint_engine.engine import Engine
from gradmint_engine.errors import EngineError

LENGTH = 24
TOKENS = torch.randint(50, (4, LENGTH + 1), generator=torch.Generator().manual_seed(0))
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 16}
KINDS = {
    "plain": {},
    "grouped and tied": {"num_key_value_heads": 2, "tie_word_embeddings": True, "rms_norm_eps": 1e-2},
    "odd sizes": {"hidden_size": 36, "head_dim": 10, "intermediate_size": 51},
    "linear": {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0}},
    "llama3": {"rope_parameters": {"rope_type": "llama3", "rope_theta": 100.0, **LLAMA3}},
}


def write(folder, dtype=torch.float32, shard="1GB", **changes):
    torch.manual_seed(0)
    shape = {"vocab_size": 50, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    config = LlamaConfig(**{**shape, "num_attention_heads": 4, "initializer_range": 0.15, **changes})
    model = LlamaForCausalLM(config)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)


def edit_json(file, **changes):
    file.write_text(json.dumps({**json.loads(file.read_text()), **changes}))


def edit_weights(folder, change):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


@torch.no_grad()
def their_output(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(TOKENS, labels=TOKENS)


@torch.no_grad()
def assert_agrees_both_ways(folder):
    theirs, (config, weights) = their_output(folder), load_checkpoint(folder)
    floats = Baseline(config, OptimiserConfig(), weights, LENGTH, "cpu", torch.float32, compiled=False)
    assert float(floats.loss(TOKENS)) == pytest.approx(float(theirs.loss), rel=1e-5)
    engine = Engine(config, OptimiserConfig(), LENGTH, "cpu", "never")
    logits = engine.logits([engine.view(weight) for weight in weights], TOKENS[0, :-1])
    assert torch.cosine_similarity(logits, theirs.logits[0, -2], 0) > 0.99
    save_checkpoint(folder / "saved", config, weights, LENGTH)
    torch.testing.assert_close(their_output(folder / "saved").logits, theirs.logits, atol=1e-4, rtol=0)
    assert load_checkpoint(folder / "saved")[0] == config
    return config


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_means_the_same_to_transformers(tmp_path, kind):
    write(tmp_path, **KINDS[kind])
    assert_agrees_both_ways(tmp_path)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sharded_half_precision_weights_load(tmp_path, dtype):
    write(tmp_path, dtype, "40KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert_agrees_both_ways(tmp_path)


def test_the_oldest_layout_loads(tmp_path):
    write(tmp_path)
    old = {
        "rope_parameters": None,
        "head_dim": None,
        "rope_theta": 500,
        "rope_scaling": {"type": "linear", "factor": 2.0},
    }
    edit_json(tmp_path / "config.json", num_key_value_heads=None, **old)
    edit_weights(tmp_path, lambda found: found.update({"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)}))
    config = assert_agrees_both_ways(tmp_path)
    assert (config.rope_theta, config.rope_scaling, config.rope_factor) == (500, "linear", 2)


@pytest.mark.parametrize("stored", ["both", "head only", "different"])
def test_tied_weights_load_however_they_were_stored(tmp_path, stored):
    def change(found):
        take = found.pop if stored == "head only" else found.get
        found["lm_head.weight"] = take("model.embed_tokens.weight") * (2 if stored == "different" else 1)

    write(tmp_path, tie_word_embeddings=True)
    edit_weights(tmp_path, change)
    assert assert_agrees_both_ways(tmp_path).tied == (stored != "different")


def test_a_model_trained_from_scratch_exports_unrotated_and_never_stops_on_a_byte(tmp_path):
    write(tmp_path)
    config, weights = load_checkpoint(tmp_path)
    save_checkpoint(tmp_path / "saved", replace(config, rotate=False), weights, LENGTH)
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "saved")
    assert torch.equal(model.lm_head.weight, weights[-1])
    assert model.generation_config.eos_token_id is None


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "qwen2"}, "'qwen2' is not supported"),
        ({"attention_bias": True}, "attention_bias"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantised with gptq"),
        ({"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "custom model code"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "'yarn' is not supported"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"hidden_size": "64"}, "hidden_size should be of type int"),
        ({"vocab_size": None}, "vocab_size is missing"),
        ({"num_attention_heads": 0}, "heads is 0"),
        ({"num_hidden_layers": 10**9}, "layers is"),
        ({"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight, no part"),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2"),
        ({"vocab_size": 51}, "embed_tokens"),
    ],
)
def test_unsupported_settings_are_refused_by_name(tmp_path, changes, cause):
    write(tmp_path)
    edit_json(tmp_path / "config.json", **changes)
    with pytest.raises(EngineError, match=cause):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"model.layers.0.self_attn.q_proj.bias": torch.zeros(64)}, "q_proj.bias, a bias"),
        ({"lm_head.weight": torch.zeros(50, 64, dtype=torch.int8)}, "quantised to torch.int8"),
        ({"model.norm.weight": torch.full([64], torch.nan)}, "not a number"),
    ],
)
def test_unsupported_tensors_are_refused_by_name(tmp_path, tensors, cause):
    write(tmp_path)
    edit_weights(tmp_path, lambda found: found.update(tensors))
    with pytest.raises(EngineError, match=cause):
        load_checkpoint(tmp_path)


def test_cut_short_and_pickled_weights_are_refused(tmp_path):
    write(tmp_path)
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(EngineError, match="not a whole safetensors file"):
        load_checkpoint(tmp_path)
    weights.rename(tmp_path / "weights.pth")
    with pytest.raises(EngineError, match=r"pickled weights \(weights.pth\)"):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize("name", ["../outside.safetensors", "{}/outside.safetensors"])
def test_an_index_cannot_point_outside_its_folder(tmp_path, name):
    write(tmp_path / "model")
    (tmp_path / "model/model.safetensors").rename(tmp_path / "outside.safetensors")
    index = {"weight_map": {"lm_head.weight": name.format(tmp_path)}}
    (tmp_path / "model/model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(EngineError, match="not a file in that folder"):
        load_checkpoint(tmp_path / "model")


def test_an_export_keeps_the_checkpoints_context_and_names_its_special_tokens(tmp_path):
    write(tmp_path, max_position_embeddings=8192)
    save_checkpoint(tmp_path / "saved", *load_checkpoint(tmp_path), LENGTH, 1, 2)
    saved = json.loads((tmp_path / "saved" / "config.json").read_text())
    assert [saved[name] for name in ("max_position_embeddings", "bos_token_id", "eos_token_id")] == [8192, 1, 2]

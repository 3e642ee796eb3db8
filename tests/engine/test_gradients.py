"""The engine against float64 autograd through `transformers`' own Llama, at the weights of the view."""

from dataclasses import replace

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from gradmint_engine.config import ModelConfig
from gradmint_engine.weights import from_llama, to_llama
from support.engines import batches_for, engine_for, normal, state_for, view_of

PLAIN = ModelConfig(97, 64, 96, 2, heads=4, kv_heads=4, head_size=16)
CASES = {
    "one tile": (PLAIN, 33),
    "grouped, tied, three tiles": (replace(PLAIN, heads=6, kv_heads=2, head_size=10, tied=True), 150),
    "rotated": (replace(PLAIN, width=320, layers=1, rotate=True, rope_scaling="linear", rope_factor=4.0), 70),
    "rotated, tied, llama3": (
        replace(PLAIN, tied=True, rotate=True, rope_scaling="llama3", rope_factor=8.0, rope_original_length=64),
        70,
    ),
}


def float64_llama(config, view):
    rope = {"rope_type": config.rope_scaling.replace("none", "default"), "rope_theta": config.rope_theta}
    if config.rope_scaling != "none":
        rope["factor"] = config.rope_factor
    if config.rope_scaling == "llama3":
        rope |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
        rope["original_max_position_embeddings"] = config.rope_original_length
    settings = LlamaConfig(
        vocab_size=config.vocabulary,
        hidden_size=config.width,
        intermediate_size=config.hidden,
        num_hidden_layers=config.layers,
        num_attention_heads=config.heads if config.width % config.heads == 0 else 1,
        num_key_value_heads=config.kv_heads,
        head_dim=config.head_size,
        tie_word_embeddings=config.tied,
        rms_norm_eps=config.norm_epsilon,
        rope_parameters=rope,
    )
    settings.num_attention_heads = config.heads
    model = LlamaForCausalLM(settings).double()
    weights = [each.values if each.scales is None else each.values * each.scales[:, None] for each in view]
    model.load_state_dict(to_llama(config, weights), strict=not config.tied)
    return model


@pytest.mark.parametrize("case", CASES)
def test_loss_logits_and_gradient_match_float64(case):
    config, length = CASES[case]
    engine = engine_for(config, length)
    state, batches = state_for(engine, 50 / config.width**0.5), batches_for(engine, size=2)
    for index, tensor in enumerate(state):
        if tensor.weight.ndim == 1:
            tensor.weight += 0.3 * normal(config.width, seed=index)
    view, rows = view_of(engine, state), batches.flatten(0, 1).long()
    model = float64_llama(config, view)
    logits = model(rows[:, :-1]).logits
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
    loss.backward()

    gradient = engine.gradient(view, batches, 1, 0)
    assert gradient.loss == pytest.approx(loss.item(), rel=1e-3)
    assert engine.loss(view, rows) == gradient.loss
    true_logits = logits[0, 20].detach()
    assert (engine.logits(view, rows[0, :21]) - true_logits).norm() < 0.04 * true_logits.norm()
    found = to_llama(config, gradient.tensors)
    errors = {
        name: float((found[name] - each.grad).norm() / each.grad.norm()) for name, each in model.named_parameters()
    }
    assert max(errors.values()) < 0.08, errors


def test_faint_gradients_keep_their_direction():
    engine = engine_for(PLAIN, 150)
    state, batches = state_for(engine), batches_for(engine)

    def queries_and_keys(final_gain):
        state[-2].weight.fill_(final_gain)
        return engine.gradient(view_of(engine, state), batches, 1, 0).tensors[2][:128].flatten() / final_gain

    assert torch.cosine_similarity(queries_and_keys(1e-2), queries_and_keys(1e-5), 0) > 0.98


@pytest.mark.parametrize("case", CASES)
def test_weights_survive_the_way_to_llama_and_back(case):
    weights = [tensor.weight for tensor in state_for(engine_for(*CASES[case]))]
    for before, after in zip(weights, from_llama(CASES[case][0], to_llama(CASES[case][0], weights)), strict=True):
        assert torch.allclose(before, after, rtol=0, atol=2e-8)

"""Hugging Face Llama checkpoints. Whatever the engine would compute differently from `transformers` is refused."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from gradmint_engine.config import ModelConfig, check_bounds
from gradmint_engine.errors import EngineError
from gradmint_engine.weights import from_llama, to_llama

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
JSON_LIMIT_BYTES = 16 << 20
FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")
# Settings that change the computation, each with the values that the engine implements.
FIXED: dict[str, tuple[object, ...]] = {
    "hidden_act": ("silu", "swish"),
    "attention_bias": (False,),
    "mlp_bias": (False,),
    "partial_rotary_factor": (1.0,),
    "rope_interleaved": (False,),
}


def load_checkpoint(folder: Path) -> tuple[ModelConfig, list[Tensor]]:
    config, tensors = read_config(folder), _Shards(folder)
    if config.tied and HEAD in tensors:
        if EMBEDDING not in tensors:
            tensors.rename(HEAD, EMBEDDING)
        elif not torch.equal(tensors[HEAD], tensors[EMBEDDING]):  # transformers then leaves them untied too.
            config = replace(config, tied=False)
    weights = from_llama(config, tensors)
    if unused := sorted(name for name in tensors.unread if not name.endswith("rotary_emb.inv_freq")):
        kind = "a bias, which is not supported" if unused[0].endswith(".bias") else "no part of this Llama model"
        raise EngineError(f"{folder} holds {unused[0]}, {kind}")
    return config, weights


def save_checkpoint(
    folder: Path,
    config: ModelConfig,
    weights: Sequence[Tensor],
    sequence_length: int,
    start_of_text: int | None = None,
    end_of_text: int | None = None,
) -> None:
    """config.json and float32 safetensors. Generation stops at the token `end_of_text`, if there is one."""
    context_length = max(sequence_length, config.context_length)
    scaling: dict[str, object] = {"rope_type": config.rope_scaling, "factor": config.rope_factor}
    if config.rope_scaling == "llama3":
        scaling["low_freq_factor"] = config.rope_low_frequency_factor
        scaling["high_freq_factor"] = config.rope_high_frequency_factor
        scaling["original_max_position_embeddings"] = config.rope_original_length
        context_length = max(context_length, round(config.rope_original_length * config.rope_factor))
    settings = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": config.vocabulary,
        "hidden_size": config.width,
        "intermediate_size": config.hidden,
        "num_hidden_layers": config.layers,
        "num_attention_heads": config.heads,
        "num_key_value_heads": config.kv_heads,
        "head_dim": config.head_size,
        "hidden_act": "silu",
        "tie_word_embeddings": config.tied,
        "rms_norm_eps": float(config.norm_epsilon),
        "max_position_embeddings": context_length,
        # The older layout, which transformers 4 and 5 both read.
        "rope_theta": float(config.rope_theta),
        "rope_scaling": None if config.rope_scaling == "none" else scaling,
        "torch_dtype": "float32",
        "bos_token_id": start_of_text,
        "eos_token_id": end_of_text,
    }
    folder.mkdir(parents=True, exist_ok=True)
    try:
        save_file(to_llama(config, weights), folder / WEIGHTS, metadata={"format": "pt"})
    except SafetensorError as error:
        raise EngineError(f"can't write {folder / WEIGHTS}: {error}") from None
    (folder / "config.json").write_text(json.dumps(settings, indent=2) + "\n")
    shutil.copymode(folder / "config.json", folder / WEIGHTS)  # safetensors leaves it readable by its owner alone.


def read_config(folder: Path) -> ModelConfig:
    """The model's shape, with `transformers`' defaults for what config.json leaves out."""
    file = folder / "config.json"
    if not file.is_file():
        raise EngineError(f"{folder} has no config.json; give a Hugging Face model's folder")
    settings = _read_object(file)
    try:
        config = _llama_config(settings)
        check_bounds(config, 1, 1)
    except EngineError as error:
        raise EngineError(f"{file}: {error}") from None
    return config


def _llama_config(settings: dict[str, Any]) -> ModelConfig:
    if (family := settings.get("model_type")) != "llama":
        raise EngineError(f"the architecture {family!r} is not supported; use a Llama model")
    if quantisation := _setting(settings, "quantization_config", dict, {}):
        method = quantisation.get("quant_method", "an unnamed method")
        raise EngineError(f"the weights are quantised with {method}; use the model's original weights")
    if "AutoModelForCausalLM" in _setting(settings, "auto_map", dict, {}):
        raise EngineError("auto_map names custom model code, which is never run; use a plain Llama model")
    rope = _setting(settings, "rope_scaling", dict, {}) or _setting(settings, "rope_parameters", dict, {})
    settings = settings | rope
    for name, supported in FIXED.items():
        if settings.get(name) not in (None, *supported):
            raise EngineError(f"{name} = {settings[name]!r} is not supported, only {supported[0]!r}")
    width, heads = _setting(settings, "hidden_size", int), _setting(settings, "num_attention_heads", int)
    config = ModelConfig(
        vocabulary=_setting(settings, "vocab_size", int),
        width=width,
        hidden=_setting(settings, "intermediate_size", int),
        layers=_setting(settings, "num_hidden_layers", int),
        heads=heads,
        kv_heads=_setting(settings, "num_key_value_heads", int, heads),
        head_size=_setting(settings, "head_dim", int, width // max(heads, 1)),
        tied=_setting(settings, "tie_word_embeddings", bool, False),
        norm_epsilon=_setting(settings, "rms_norm_eps", float, 1e-6),
        rope_theta=_setting(settings, "rope_theta", float, 10000.0),
        context_length=_setting(settings, "max_position_embeddings", int, 2048),
        rotate=True,
    )
    return _with_scaling(config, rope.get("rope_type", rope.get("type", "default")), settings)


def _with_scaling(config: ModelConfig, kind: object, settings: dict[str, Any]) -> ModelConfig:
    if kind == "default":
        return config
    if kind == "linear":
        return replace(config, rope_scaling="linear", rope_factor=_setting(settings, "factor", float))
    if kind != "llama3":
        raise EngineError(f"rotary scaling {kind!r} is not supported, only linear and llama3")
    return replace(
        config,
        rope_scaling="llama3",
        rope_factor=_setting(settings, "factor", float),
        rope_low_frequency_factor=_setting(settings, "low_freq_factor", float),
        rope_high_frequency_factor=_setting(settings, "high_freq_factor", float),
        rope_original_length=_setting(settings, "original_max_position_embeddings", int, config.context_length),
    )


def _setting(settings: dict[str, Any], name: str, kind: type, default: object = None) -> Any:
    value = default if settings.get(name) is None else settings[name]
    if value is None:
        raise EngineError(f"{name} is missing")
    if kind is float and type(value) is int and abs(value) < 2**63:
        return float(value)
    if type(value) is not kind:
        raise EngineError(f"{name} should be of type {kind.__name__}, not {repr(value)[:40]}")
    return value


def _read_object(file: Path) -> dict[str, Any]:
    if file.stat().st_size > JSON_LIMIT_BYTES:
        raise EngineError(f"{file} is over the limit of {JSON_LIMIT_BYTES >> 20} MiB")
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise EngineError(f"{file} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise EngineError(f"{file} should hold a JSON object")
    return content


def _weight_files(folder: Path) -> list[Path]:
    if (folder / WEIGHTS).is_file():
        return [folder / WEIGHTS]
    if not (folder / INDEX).is_file():
        pickles = sorted(file.name for file in folder.iterdir() if file.suffix in PICKLES)
        found = pickles[0] if pickles else "such as pytorch_model.bin"
        raise EngineError(
            f"{folder} has no {WEIGHTS}, and pickled weights ({found}) are never loaded, since they can run code; "
            "convert them to safetensors"
        )
    weight_map = _read_object(folder / INDEX).get("weight_map")
    if not isinstance(weight_map, dict):
        raise EngineError(f"{folder / INDEX} has no weight_map")
    # Names are matched against the folder's listing and never joined to it, so none can lead outside.
    present = {file.name: file for file in folder.iterdir() if file.is_file()}
    names = sorted(set(map(str, weight_map.values())))
    if missing := [name for name in names if name not in present]:
        raise EngineError(f"{folder / INDEX} names {missing[0][:200]}, which is not a file in that folder")
    return [present[name] for name in names]


class _Shards(Mapping[str, Tensor]):
    """The tensors of one or more safetensors files, each read when it is asked for."""

    def __init__(self, folder: Path) -> None:
        self._places: dict[str, tuple[Any, str]] = {}
        for file in _weight_files(folder):
            try:
                shard = safe_open(file, "pt")
            except SafetensorError as error:
                raise EngineError(f"{file} is not a whole safetensors file ({error}); download it again") from None
            for name in shard.keys():  # noqa: SIM118 (a shard is no mapping)
                if name in self._places:
                    raise EngineError(f"{folder} holds {name} in two files")
                self._places[name] = shard, name
        self.unread = set(self._places)

    def rename(self, old: str, new: str) -> None:
        self._places[new] = self._places.pop(old)

    def __getitem__(self, name: str) -> Tensor:
        shard, stored_name = self._places[name]
        self.unread.discard(stored_name)
        tensor = shard.get_tensor(stored_name)
        if tensor.dtype not in FLOATS:
            raise EngineError(f"{name} is quantised to {tensor.dtype}; use the model's original weights")
        return tensor

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

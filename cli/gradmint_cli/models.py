"""Turns the name of a model or tokenizer into files on this machine."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gradmint_cli.progress import progress_bar
from gradmint_protocol.errors import BadInput, Unreachable

if TYPE_CHECKING:
    from gradmint_engine.config import ModelConfig
    from gradmint_training.corpus.sources import Sources
    from gradmint_training.corpus.tokenizer import Tokenizer
    from gradmint_training.corpus.tree import Manifest

TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
WEIGHT_FILES = ["model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors"]


def _folder(name_or_path: str, files: list[str]) -> Path:
    if (path := Path(name_or_path).expanduser()).is_file():
        raise BadInput(f"{path} is a file; give the folder that holds the model's config.json")
    return path if path.is_dir() else _download(name_or_path, files)


def resolve_shape(name_or_path: str) -> "ModelConfig":
    folder = _folder(name_or_path, ["config.json"])
    from gradmint_engine.checkpoint import read_config

    return read_config(folder)


def resolve_model(name_or_path: str) -> Path:
    """A folder that holds the model: the one given, or a download of its safetensors, settings and tokenizer."""
    if not Path(name_or_path).expanduser().is_dir():
        resolve_shape(name_or_path)  # Refuse another architecture before fetching gigabytes.
    return _folder(name_or_path, ["config.json", *TOKENIZER_FILES, *WEIGHT_FILES])


def resolve_tokenizer(name_or_path: str) -> "Tokenizer":
    """`bytes`, a tokenizer.json, a folder that holds one, or a Hugging Face id."""
    from gradmint_training.corpus.tokenizer import ByteTokenizer, TrainedTokenizer

    if name_or_path == "bytes":
        return ByteTokenizer()
    path = Path(name_or_path).expanduser()
    return TrainedTokenizer.from_path(path if path.exists() else _download(name_or_path, TOKENIZER_FILES))


def tokenise(
    paths: Sequence[Path], out: Path, tokenizer: str, text_field: str = "text", **options: Any
) -> tuple["Manifest", "Sources"]:
    from gradmint_training.corpus.prepare import prepare
    from gradmint_training.corpus.sources import Sources

    encoder = resolve_tokenizer(tokenizer)
    with progress_bar("Tokenising", "byte") as progress:
        manifest = prepare(sources := Sources(paths, text_field, progress), out, encoder, **options)
    return manifest, sources


def _download(name: str, files: list[str]) -> Path:
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    if not sys.stderr.isatty():
        disable_progress_bars()

    unknown = f"'{name}' is neither a path here nor a model that Hugging Face offers you; check the spelling"
    try:
        return Path(snapshot_download(name, allow_patterns=files))
    except errors.GatedRepoError:
        raise BadInput(f"{name} is gated; accept its terms on Hugging Face, then run 'hf auth login'") from None
    except errors.HFValidationError:
        raise BadInput(unknown) from None
    except (errors.LocalEntryNotFoundError, errors.HTTPError) as error:
        answer = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
        if isinstance(answer, errors.HfHubHTTPError) and answer.response.status_code in (401, 403, 404):
            raise BadInput(unknown) from None
        raise Unreachable(f"can't download {name} from Hugging Face; check the network, or give a folder") from None

"""Makes a run's spec from a model, a corpus and settings, and puts all that it names into a blob store."""

from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor

from gradmint_cli.progress import progress_bar
from gradmint_cli.publishing import copy_corpus
from gradmint_engine.checkpoint import load_checkpoint
from gradmint_engine.config import ARITHMETIC_VERSION, check_optimiser
from gradmint_engine.weights import initial_weights
from gradmint_network.blobs import BlobStore
from gradmint_protocol.errors import BadInput
from gradmint_protocol.hashing import ZERO_HASH
from gradmint_protocol.shards import check_corpus_size
from gradmint_protocol.spec import Model, Settings, Spec
from gradmint_training.corpus.reader import Corpus
from gradmint_training.corpus.tokenizer import TrainedTokenizer
from gradmint_training.snapshot import encode_snapshot, model_hash
from gradmint_training.task import model_config, optimiser_config


@dataclass(frozen=True)
class Launch:
    spec: Spec
    corpus: Corpus
    weights: list[Tensor]

    def publish(self, store: BlobStore) -> None:
        with progress_bar("Publishing", "blob") as progress:
            copy_corpus(self.corpus, store, progress)
        if self.spec.imported:
            store.put(encode_snapshot(self.weights))
        store.put(self.spec.encode())


def plan_launch(settings: Settings, model: Model | Path, corpus: Corpus) -> Launch:
    """`model` is a shape to train from scratch, which takes the corpus's vocabulary, or a checkpoint's folder."""
    manifest, weights = corpus.manifest, None
    if isinstance(model, Path):
        if not TrainedTokenizer.from_path(model).has_tokens_of(corpus.tokenizer()):
            raise BadInput("the corpus was tokenised for another model; prepare it with the checkpoint as --tokenizer")
        config, weights = load_checkpoint(model)
        shape = Model(**asdict(config))
        if manifest.vocabulary > shape.vocabulary:
            raise BadInput(f"the tokenizer has {manifest.vocabulary:,} tokens, and its model only {shape.vocabulary:,}")
    else:
        if model.width % model.heads:
            raise BadInput("model.width must be a multiple of model.heads, or transformers won't load the export")
        shape = model.but(vocabulary=manifest.vocabulary)
    check_corpus_size(settings.work, manifest.training_tokens, manifest.held_out_tokens)
    inputs = {"arithmetic": ARITHMETIC_VERSION, "model": shape, "corpus": corpus.root, "imported": weights is not None}
    spec = Spec.model_validate(dict(settings) | inputs | {"first_model": ZERO_HASH})
    config = model_config(spec)
    check_optimiser(optimiser_config(spec))
    weights = weights or initial_weights(config, spec.seed)
    return Launch(spec.but(first_model=model_hash(weights)), corpus, weights)

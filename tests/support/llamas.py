"""A tiny Llama checkpoint with a tokenizer of its own, as Hugging Face lays one out."""

from pydoc_data.topics import topics

from tokenizers import ByteLevelBPETokenizer

from gradmint_engine.checkpoint import save_checkpoint
from gradmint_engine.config import ModelConfig
from gradmint_engine.weights import initial_weights

CONFIG = ModelConfig(320, 32, 64, 1, heads=1, kv_heads=1, head_size=32, tied=True)


def tiny_llama(folder, topic="specialnames", vocabulary=CONFIG.vocabulary):
    save_checkpoint(folder, CONFIG, initial_weights(CONFIG, 0), 64)
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([topics[topic]], vocabulary, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder

import json

import pytest
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from gradmint_protocol.errors import BadInput
from gradmint_training.corpus import documents, prepare
from gradmint_training.corpus.prepare import open_prepared
from gradmint_training.corpus.tokenizer import ByteTokenizer, TrainedTokenizer

TEXT = "A miner trains a model, and a validator checks a step.\nThey don't trust each other ." * 30


def train(folder, style="byte-level"):
    tokenizer = tokenizers.Tokenizer(models.BPE())
    if style == "byte-level":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.train_from_iterator(
        [TEXT], trainers.BpeTrainer(vocab_size=70, special_tokens=["</s>"], show_progress=False)
    )
    if style == "llama-2":
        tokenizer.pre_tokenizer = None
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    expected = tokenizer.encode(TEXT).ids
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=500)
    tokenizer.model.dropout = 0.5
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": {"content": "</s>"}, "pad_token": None}))
    return expected


@pytest.mark.parametrize("style", ["byte-level", "metaspace", "llama-2"])
def test_long_documents_get_the_tokens_they_would_whole(tmp_path, monkeypatch, style):
    expected = train(tmp_path, style)
    monkeypatch.setattr(documents, "PIECE_CHARACTERS", 64)
    monkeypatch.setattr(prepare, "BATCH_CHARACTERS", 300)
    manifest = prepare.prepare([TEXT, TEXT], tmp_path / "out", TrainedTokenizer.from_path(tmp_path))
    corpus = open_prepared(tmp_path / "out")
    stored = [*corpus.read(0, manifest.training_tokens), *corpus.held_out(0, manifest.held_out_tokens)]
    assert stored == [*expected, corpus.tokenizer().end_of_text, *expected]
    assert corpus.tokenizer().encode(TEXT) == expected


@pytest.mark.parametrize("kind", ["bytes", "trained"])
def test_transformers_loads_the_saved_tokenizer_beside_a_llama(tmp_path, kind):
    from transformers import AutoTokenizer

    train(tmp_path)
    ours = ByteTokenizer() if kind == "bytes" else TrainedTokenizer.from_path(tmp_path / "tokenizer.json")
    text = TEXT + ("".join(map(chr, range(0x900))) + "😀" if kind == "bytes" else "")
    ours.save(tmp_path / "saved")
    (tmp_path / "saved" / "config.json").write_text('{"model_type": "llama"}')
    theirs = AutoTokenizer.from_pretrained(tmp_path / "saved")
    assert theirs(text).input_ids == ours.encode(text)
    assert theirs.decode(ours.encode(text)) == ours.decode(ours.encode(text)) == text
    assert (len(theirs), theirs.eos_token_id) == (ours.vocabulary, ours.end_of_text)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("tokenizer.json", b"{}", "not a valid tokenizer.json"),
        ("tokenizer.json", b"\xff", "not UTF-8"),
        ("tokenizer_config.json", b"{", "not valid JSON"),
        ("tokenizer_config.json", b"[]", "JSON object"),
    ],
)
def test_broken_tokenizer_files_are_named(tmp_path, name, data, cause):
    train(tmp_path)
    (tmp_path / name).write_bytes(data)
    with pytest.raises(BadInput, match=cause):
        TrainedTokenizer.from_path(tmp_path)


def test_a_tokenizer_that_lacks_a_word_says_so(tmp_path):
    tokenizers.Tokenizer(models.WordLevel({"word": 0}, "absent")).save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(BadInput, match="can't encode"):
        TrainedTokenizer.from_path(tmp_path).encode("other")

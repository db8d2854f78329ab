import asyncio
import csv

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer
from transformers import AutoTokenizer, BertConfig, BertModel

from jev_runtime.core.errors import BadSettings
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import same_encoder
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder import conversion
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.engines.encoder.windows import windows
from tests.support.serving import ROOT

WINDOW = 32


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tiny random model with a pooling, a last layer and a prefix that are not the usual ones."""
    torch.manual_seed(0)
    base, folder = tmp_path_factory.mktemp("base"), tmp_path_factory.mktemp("encoder")
    tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-small")
    tokenizer.save_pretrained(base)
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    BertModel(
        BertConfig(vocab_size=len(tokenizer), initializer_range=0.5, **sizes)
    ).save_pretrained(base)
    modules = [Transformer(str(base), max_seq_length=WINDOW), Pooling(16, "max"), Dense(16, 8)]
    SentenceTransformer(modules=modules, prompts={"query": "query: "}).save(str(folder))
    return str(folder)


def encode(folder, *calls, reports=None, **settings):
    async def scenario():
        encoder = await EncoderSettings(model=folder, **{"runtime": "torch"} | settings).start(
            reports or Reports()
        )
        found = await asyncio.gather(
            *(encoder.encode(list(map(Content.of, texts))) for texts in calls)
        )
        encoder.close()
        return found

    return asyncio.run(scenario())


@pytest.mark.parametrize(("prefix", "used"), [(None, "query: "), ("", ""), ("topic: ", "topic: ")])
def test_a_models_own_layers_and_prefix_are_used_whatever_the_batch(folder, prefix, used):
    texts = ["My card broke.", "", "I was charged twice for March and I want my money back"]
    [found] = encode(folder, texts, prefix=prefix)
    model = SentenceTransformer(folder)
    alone = [model.encode(used + text, normalize_embeddings=True) for text in texts]
    assert found.rows == pytest.approx(np.array(alone), abs=1e-4)


def test_the_end_of_a_long_state_counts(folder):
    start = "Thank you for the parcel. " * 10
    [found] = encode(folder, [start + "All is well.", start + "It is broken."])
    assert abs(found.rows[0] - found.rows[1]).max() > 1e-3


def test_callers_share_batches_and_a_prefix_changes_the_probe(folder):
    sizes = []
    first, *_ = encode(folder, *[["a"]] * 30, reports=Reports(batch=sizes.append))
    assert (sum(sizes), len(sizes) < 30) == (30, True)
    probes = [encode(folder, ["b"], prefix=prefix)[0].probe for prefix in (None, "a b c d e: ")]
    assert [same_encoder(first.probe, probe) for probe in probes] == [True, False]


@given(st.text("ab 字", max_size=400), st.integers(4, 40))
def test_windows_hold_the_whole_text_and_each_fits(text, limit):
    def count(piece):
        return 2 + len(piece) // 4 + piece.count("字")

    found = windows(text, lambda piece: [0] * count(piece), limit)
    assert "".join(window.text for window in found) == text
    assert max(count(window.text) for window in found) <= limit


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(BadSettings, match=r"args\.encoder: cannot load"):
        encode(str(tmp_path))


def test_conversion_keeps_a_models_own_layers_and_is_done_once(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "cached_assets_path", lambda *_: tmp_path)
    texts = ["My card broke.", "", "A </s> is text. " * 20]
    [on_torch], [on_onnx] = (encode(folder, texts, runtime=name) for name in ("torch", "auto"))
    cosines = (on_torch.rows * on_onnx.rows).sum(axis=1)
    assert 0.99 < cosines.min() < 0.999999

    monkeypatch.setattr(conversion, "_convert", None)
    assert encode(folder, texts, runtime="auto")[0].rows.tolist() == on_onnx.rows.tolist()


def test_an_encoder_that_cannot_be_converted_runs_on_torch(folder, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setattr(conversion, "cached_assets_path", lambda *_: tmp_path / "file")
    [on_torch], [found] = (encode(folder, ["a"], runtime=name) for name in ("torch", "auto"))
    assert (found.rows.tolist(), "runs on torch" in caplog.text) == (on_torch.rows.tolist(), True)


def test_in_eight_bits_a_vector_does_not_depend_on_its_company():
    with (ROOT / "examples/tickets.csv").open() as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    assert EncoderSettings().prepare(), "the default encoder must be convertible"

    async def scenario():
        encoder = await EncoderSettings().start(Reports())
        together = (await encoder.encode(list(map(Content, texts)))).rows
        return together, [(await encoder.encode([Content(text)])).rows[0] for text in texts]

    together, alone = asyncio.run(scenario())
    assert abs(together - alone).max() < 1e-6

"""Real tuning, and its tops on both runtimes."""

import asyncio

import numpy as np
import pytest
import safetensors.numpy
import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer

import jev_runtime
from jev_runtime.core.errors import BadSettings
from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import unit
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.encoder import conversion
from jev_runtime.engines.encoder.export import export
from jev_runtime.engines.encoder.on_torch import MAX_WINDOW, TorchRuntime
from jev_runtime.engines.encoder.settings import EncoderSettings
from jev_runtime.engines.encoder.top import MAX_BYTES, Top, top_digest
from jev_runtime.engines.encoder.tuning import LEAST_STEPS, Job, Target
from tests.support import topics

TEXTS = [f"{pet} number {n}" for n in range(20) for pet in ("a cat", "the dog")]
LABELS = np.tile(np.eye(2, dtype=bool), (20, 1))
JOB = Job(TEXTS, np.arange(40) >= 32, [Target("choice", LABELS, LABELS | True)], 600)


def plain_model(folder, family, layers=3):
    """Tiny and random, with none of sentence-transformers' files."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-small", model_max_length=8192)
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}
    config = AutoConfig.for_model(
        family, vocab_size=len(tokenizer), num_hidden_layers=layers, pad_token_id=0, **sizes
    )
    AutoModel.from_config(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return EncoderSettings(
        model=str(plain_model(tmp_path_factory.mktemp("tiny"), "bert")), runtime="torch", threads=1
    )


def with_encoder(settings, scenario):
    async def run():
        encoder = await settings.start(Reports())
        try:
            return await scenario(encoder)
        finally:
            encoder.close()

    return asyncio.run(run())


@pytest.mark.system
@pytest.mark.filterwarnings("ignore")  # the exporter's
@pytest.mark.parametrize("family", ["modernbert", "xlm-roberta", "mpnet"])
def test_a_plain_encoder_is_tuned_and_its_top_runs_alike_on_both_runtimes(
    family, tmp_path, monkeypatch
):
    folder = plain_model(tmp_path / "model", family)
    settings = EncoderSettings(model=str(folder), threads=1)
    *_, (_, result) = settings.tune(JOB)
    top = Top.held(top_digest(result.top), result.top)
    (converted := tmp_path / "converted").mkdir()
    export(folder, None, converted)
    monkeypatch.setattr(conversion, "converted", lambda *_: converted)
    texts = [*map(Content, TEXTS[32:]), Content("a long cat " * 1000)]

    async def scenario(encoder):
        together, untuned = await asyncio.gather(encoder.encode(texts, top), encoder.encode(texts))
        assert together.rows == pytest.approx(untuned.rows, abs=1e-5)
        assert (await encoder.encode(texts[:1], top)).tuned[0] == pytest.approx(
            together.tuned[0], abs=1e-4
        )
        return together

    on_onnx, on_torch = (
        with_encoder(settings.model_copy(update={"runtime": r}), scenario)
        for r in ("auto", "torch")
    )
    assert (unit(on_onnx.tuned) * unit(on_torch.tuned)).sum(axis=1).min() > 0.999
    assert abs(unit(on_torch.tuned) - on_torch.rows).max() > 1e-3
    logits = on_onnx.tuned[:8] @ result.linear[:-1] + result.linear[-1]
    assert logits.argmax(axis=1).tolist() == [0, 1] * 4


def test_a_long_window_is_bounded(tmp_path):
    runtime = TorchRuntime(plain_model(tmp_path, "modernbert"), None, 1)
    assert (runtime.model.max_seq_length, runtime.limit) == (8192, MAX_WINDOW)


def test_an_encoder_without_layers_to_spare_is_refused_by_name(tmp_path):
    with pytest.raises(BadSettings, match="cannot be tuned, as its layers are too few"):
        next(EncoderSettings(model=str(plain_model(tmp_path, "bert", layers=1))).tune(JOB))


def test_a_run_keeps_to_its_seconds_and_goes_on_from_a_checkpoint(tiny):
    whole, [hurried] = list(tiny.tune(JOB)), tiny.tune(JOB._replace(seconds=1e-6))
    done = whole[-1].checkpoint
    rest = list(tiny.tune(JOB._replace(start=done._replace(share=0.9))))
    assert (len(rest) <= LEAST_STEPS < len(whole), hurried.checkpoint.share) == (True, 1)
    assert rest[-1].checkpoint.linear == pytest.approx(done.linear, abs=0.01)
    assert abs(done.linear[:-1]).max() > 0.02


def test_tops_are_fetched_once_and_held_within_the_limit(tiny):
    stored, fetched = tiny._on_torch().split.stored(), []

    async def fetch(digest):
        fetched.append(digest)
        return safetensors.numpy.save(
            {"other": np.ones(3, np.float32)} if digest == "alien" else stored
        )

    async def scenario(encoder):
        for digest in "abacab":
            await asyncio.gather(
                *(encoder.encode([Content("hi")], Top(digest, fetch)) for _ in range(3))
            )
        return await encoder.encode([Content("hi")], Top("alien", fetch))

    size = 4 * sum(array.size for array in stored.values())
    alien = with_encoder(tiny.model_copy(update={"tuned_bytes": 2 * size}), scenario)
    assert (fetched, alien.tuned) == ([*"abcb", "alien"], None)


@pytest.mark.system
def test_the_default_encoder_learns_word_order_for_all_four_kinds_of_question(tmp_path):
    pets = list(topics.TOPICS)
    questions = {
        "first": {"type": "choice", "criteria": dict.fromkeys(pets)},
        "cat": {"type": "noul", "instructions": "Are the cats first?"},
        "size": {"type": "score", "criteria": pets},
        "tags": {"type": "set", "criteria": dict.fromkeys(pets)},
    }
    texts, first = topics.sightings(300)
    labels = {
        "first": first,
        "cat": [p == "cats" for p in first],
        "size": first,
        "tags": [[p] for p in first],
    }
    model = jev_runtime.fit(texts, labels, questions=questions, tune=True, encoder={"threads": 1})
    for quality in model.quality.values():
        assert quality["tuning"]["serves"] and quality["tuning"]["accuracy"] > 0.95
    assert MAX_BYTES / 3 < len(model.top) < MAX_BYTES

    model.save(tmp_path / "pets.task")
    texts, first = topics.sightings(20, seed=1)
    answers = jev_runtime.load(tmp_path / "pets.task", {"threads": 1}).predict(texts)
    assert answers == model.predict(texts)
    assert [(a["first"]["choice"], a["tags"]["selected"]) for a in answers] == [
        (p, [p]) for p in first
    ]

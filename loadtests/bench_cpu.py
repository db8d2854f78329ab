"""The CPU engine through HTTP, beside transformers and beside itself without Serve."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

from jev_runtime.core.answers import likeliest
from jev_runtime.core.questions import Content, Context, Question
from jev_runtime.core.reads import Ask
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.precision import choose_dtype
from jev_runtime.engines.t5.settings import CpuSettings
from loadtests.load import Load
from loadtests.results import Curve, answered, steady, table

MODEL, PEER = CpuSettings.default_model, "facebook/bart-large-mnli"
QUESTION = "What is the topic of this text?"
ROUNDS, PEER_ROWS, CLIENTS = 2, 5, 32

Side = Callable[[Sequence[str]], list[str]]  # texts in, labels out


def run(service: Any, rows: Sequence[dict[str, str]], labels: list[str]) -> dict[str, Curve]:
    question = {"type": "choice", "instructions": QUESTION, "criteria": dict.fromkeys(labels)}
    reads: list[int] = []

    def load(texts: Sequence[str], clients: int, samples: Any) -> Load:
        body = {"questions": {"q": question}, "samples": samples}
        return Load(
            f"{service.url}/v1/systemone",
            lambda n: body | {"state": texts[n % len(texts)]},
            clients,
        )

    def over_http(texts: Sequence[str], samples: Any = 1) -> list[str]:
        replies = answered(load(texts, CLIENTS, samples).run(count=len(texts)))
        answers = [r.body["answers"]["q"] for r in sorted(replies, key=lambda r: r.number)]
        if samples == "auto":
            reads.extend(answer["x_certainty"]["reads"] for answer in answers)
        return [answer["choice"] for answer in answers]

    sides: dict[str, Side] = {
        "jev-serve, one read": over_http,
        "jev-serve, samples: auto": lambda texts: over_http(texts, "auto"),
        "its engine, without Serve": _bare_engine(labels),
        "flan-t5-base, fp32, one at a time": _one_at_a_time(labels),
        "zero-shot pipeline, bart-large-mnli": _zero_shot(labels),
    }
    seconds: dict[str, float] = defaultdict(float)
    right: dict[str, list[bool]] = defaultdict(list)
    for round_ in range(ROUNDS):
        for name, side in sides.items():
            part = rows[round_::ROUNDS][: PEER_ROWS if "bart" in name else None]
            side([part[-1]["text"]])  # wakes its threads
            started = time.monotonic()
            found = side([row["text"] for row in part])
            seconds[name] += time.monotonic() - started
            right[name] += (a == row["label"] for a, row in zip(found, part, strict=True))
    texts = [row["text"] for row in rows]
    curve = [steady(load(texts, clients, 1), 4 + clients / 4) for clients in (1, 4, 16, 32)]

    rates = {name: len(right[name]) / seconds[name] for name in right}
    ours = rates["jev-serve, one read"]
    table(
        f"CPU engine, {str(choose_dtype('auto')).removeprefix('torch.')}, {CLIENTS} clients",
        ("side", "rows", "accuracy", "decisions/s", "ours ÷ this"),
        (
            (n, len(r), float(np.mean(r)) if "bart" not in n else "", rates[n], ours / rates[n])
            for n, r in right.items()
        ),
    )
    print(f"\nReads a decision with samples: auto: {np.mean(reads):.2f}.")
    return {"CPU engine, one question": curve}


def _bare_engine(labels: list[str]) -> Side:
    engine = asyncio.run(CpuSettings().start(MODEL, Reports()))
    asks = [Ask(Question.choice(QUESTION, dict.fromkeys(labels)), range(1))]

    async def read_all(texts: Sequence[str]) -> list[str]:
        reads = (engine.read(Context(Content(text), Content()), asks) for text in texts)
        rounds = await asyncio.gather(*reads)
        return [labels[likeliest(r.read_sets[0].reads[0].probabilities)] for r in rounds]

    return lambda texts: asyncio.run(read_all(texts))


def _one_at_a_time(labels: list[str]) -> Side:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSeq2SeqLM.from_pretrained(MODEL, dtype=torch.float32).eval()
    letters = [chr(ord("A") + place) for place in range(len(labels))]
    options = " ".join(f"({letter}) {label}" for letter, label in zip(letters, labels, strict=True))
    spelt = [tokenizer.encode(f"({letter})") for letter in letters]
    reply = torch.tensor([[model.config.decoder_start_token_id, spelt[0][0]]])

    def read(text: str) -> str:
        prompt = f"Text: {text} Question: {QUESTION} Options: {options} Answer:"
        with torch.inference_mode():
            logits = model(**tokenizer(prompt, return_tensors="pt"), decoder_input_ids=reply).logits
        return labels[int(logits[0, -1, [ids[1] for ids in spelt]].argmax())]

    return lambda texts: list(map(read, texts))


def _zero_shot(labels: list[str]) -> Side:
    classify: Any = pipeline("zero-shot-classification", PEER)
    return lambda texts: [classify(text, labels)["labels"][0] for text in texts]

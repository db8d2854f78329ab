"""What stopping early costs and gives, replayed on one set of real reads."""

import argparse
import asyncio
import json
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from jev_runtime.core.answers import Answer, likeliest
from jev_runtime.core.query import Policy
from jev_runtime.core.questions import Content, Context, Question, option_names
from jev_runtime.core.reads import Ask, ReadSet
from jev_runtime.engines.contract import Reports
from jev_runtime.engines.t5.settings import CpuSettings
from jev_runtime.files.question_file import questions_of, read_questions
from jev_runtime.reading.resampling import conclude, needs_another_read
from jev_runtime.settings.sections import ReadSettings
from loadtests.results import table

VERDICTS = ("confident", "confirmed", "disputed")


async def read_rows(rows: Sequence[Any], question: Question, policy: Policy) -> list[ReadSet]:
    """With all `auto_max` reads of each uncertain answer."""
    engine = await CpuSettings().start(CpuSettings.default_model, Reports())
    room = asyncio.Semaphore(16)

    async def read(row: dict[str, Any]) -> ReadSet:
        state = {key: value for key, value in row.items() if key != "label"}
        context = Context(Content.of(state if len(state) > 1 else row["text"]), Content())
        async with room:
            [first] = (await engine.read(context, [Ask(question, range(1))])).read_sets
            if not needs_another_read(first, policy):
                return first
            [rest] = (
                await engine.read(context, [Ask(question, range(1, policy.auto_max))])
            ).read_sets
            return first.followed_by(rest)

    return await asyncio.gather(*map(read, rows))


def replay(all_reads: ReadSet, policy: Policy) -> Answer:
    partials = (ReadSet(all_reads.reads[:count]) for count in range(1, len(all_reads.reads)))
    return conclude(
        next((p for p in partials if not needs_another_read(p, policy)), all_reads), policy
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path, help="JSON Lines with `text` and `label`")
    parser.add_argument("questions", type=Path, help="a file with one question")
    options = parser.parse_args()
    rows = list(map(json.loads, options.rows.read_text().splitlines()))
    [question] = questions_of(read_questions(options.questions)).values()
    policy = Policy(**ReadSettings().model_dump(include=set(Policy.__struct_fields__)))
    found, names = asyncio.run(read_rows(rows, question, policy)), option_names(question)

    answers = [replay(reads, policy) for reads in found]
    right = np.array([names[likeliest(a.probabilities)] for a in answers]) == [
        r["label"] for r in rows
    ]
    verdicts = np.array([answer.certainty.verdict for answer in answers])
    overturned = [
        conclude(reads, policy).certainty.verdict == "disputed"
        for answer, reads in zip(answers, found, strict=True)
        if answer.certainty.verdict == "confirmed" and answer.certainty.reads < len(reads.reads)
    ]
    figures = {
        "reads": fmean(answer.certainty.reads for answer in answers),
        "accuracy": right.mean(),
        **{v: fmean(right[verdicts == v].tolist() or [math.nan]) for v in VERDICTS},
        "confirmed early": len(overturned),
        "of those, later disputed": sum(overturned),
    }
    table(f"{len(rows)} rows", list(figures), [list(figures.values())])


if __name__ == "__main__":
    main()

"""Topics, options and candidates, on Banking77: python -m loadtests.bench_options FOLDER"""

import argparse
import random
import tempfile
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from jev_runtime import Client
from loadtests.replay import Row, read_rows
from tests.support.serving import serving, shipped_config

PURE, LARGEST, TASK = 0.7, 10, "intents"


def found_among(topics: Iterable[Sequence[str]], wanted: Collection[str]) -> int:
    """Each topic is the labels of its texts."""
    commonest = ((*Counter(labels).most_common(1)[0], len(labels)) for labels in topics)
    return len({name for name, count, size in commonest if count >= PURE * size} & {*wanted})


def without_a_task(client: Client, rows: Sequence[Row], seed: int) -> None:
    intents = random.Random(seed).sample(sorted({row["label"] for row in rows}), 10)
    own, started = [row for row in rows if row["label"] in intents][:2000], time.monotonic()
    topics = client.topics([row["text"] for row in own])["topics"]
    labels = [[own[place]["label"] for place in topic["members"]] for topic in topics]
    print(
        f"{len(own)} texts of ten intents: {found_among(labels, intents)} found in {len(topics)} "
        f"topics, {found_among(labels[:LARGEST], intents)} in the ten largest; "
        f"{time.monotonic() - started:.0f} s"
    )


def left_out(client: Client, train: Sequence[Row], test: Sequence[Row], seed: int) -> list[str]:
    names = sorted({row["label"] for row in train})
    new = random.Random(seed).sample(names, 5)
    taught, truth = [r for r in train if r["label"] not in new], _truth(test)
    question = {"type": "choice", "criteria": {name: None for name in names if name not in new}}
    client.define(TASK, {"q": question}, record=True, max_error=0.05)
    client.upload(TASK, _examples(taught), progress=False)
    client.learn(TASK, progress=False)
    client.decide_many([*truth], task=TASK, progress=False)
    found = client.topics(task=TASK)
    labels = [[truth[text["state"]] for text in topic["texts"]] for topic in found["topics"]]
    print(
        f"Five intents left out: {found_among(labels[:LARGEST], new)} are among the ten largest of "
        f"{len(labels)} topics, from {found['texts']} doubtful texts"
    )
    return new


def changes(service: Any, client: Client, train: Sequence[Row], test: Sequence[Row]) -> None:
    def answers() -> list[tuple[str, bool]]:
        replies: Any = client.decide_many([*_truth(test)], task=TASK, progress=False, record=False)
        found = (reply["answers"]["q"] for reply in replies)
        return [(one["choice"], one["x_certainty"]["accept"]) for one in found]

    def labelled(name: str) -> int:
        return int(service.http.get(f"/v1/tasks/{TASK}/examples?label={name}").json()["count"])

    a, b, c, d, e = (name for name, _ in Counter(row["label"] for row in train).most_common(5))
    before = answers()
    client.change_options(TASK, False, rename={a: "renamed"})
    expected = [("renamed" if name == a else name, accept) for name, accept in before]
    print(
        f"A rename changed {sum(x != y for x, y in zip(expected, answers(), strict=True))} answers"
    )

    had = labelled(b) + labelled(c)
    client.change_options(TASK, False, rename={b: "merged", c: "merged"})
    ghosts = sum(name in (b, c) for name, _ in answers())
    print(f"A merge: {had} labels, then {labelled('merged')}; {ghosts} answers with an old name")
    client.change_options(TASK, False, split={"merged": [b, c]})
    ghosts, truth = sum(name == "merged" for name, _ in answers()), _truth(train)
    items = [item for item in client.review(TASK, 1000) if item["kind"] == "suggested"]
    right = fmean(item["suggested"]["q"] == truth[item["state"]] for item in items)
    print(f"A split of {b} and {c}: {labelled(b) + labelled(c)} labels", end="; ")
    print(f"{ghosts} answers with the old name")
    print(f"  {len(items)} wait in review, and {right:.1%} of their suggestions are right")

    serving_version = client.task(TASK)["version"]
    client.upload(TASK, _examples([r | {"label": d} for r in train if r["label"] == e]), False)
    client.learn(TASK, progress=False, serve=False)
    known = client.task(TASK)["questions"]["q"]["criteria"]
    found = client.compare(TASK, _examples([row for row in test if row["label"] in known]))
    print(f"With one intent mislabelled, the candidate is {found['outcome']}:", end=" ")
    print(*found["questions"]["q"]["reasons"])
    print(f"  {client.decide('a', task=TASK)['model']} answers; it was version {serving_version}")


def _truth(rows: Sequence[Row]) -> Mapping[str, str]:
    return {row["text"]: row["label"] for row in rows}


def _examples(rows: Sequence[Row]) -> list[Row]:
    return [{"state": row["text"], "labels": {"q": row["label"]}} for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    options = parser.parse_args()
    train, test = (read_rows(options.folder, f"banking77_{part}") for part in ("train", "test"))
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(shipped_config(), Path(scratch)) as service,
        Client(service.url) as client,
    ):
        for seed in options.seeds:
            without_a_task(client, train + test, seed)
            new = left_out(client, train, test, seed)
            if seed == options.seeds[0]:
                changes(service, client, [row for row in train if row["label"] not in new], test)
            client.delete_task(TASK)


if __name__ == "__main__":
    main()

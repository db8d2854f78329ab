"""The quality table: each job with no examples, with TF-IDF, quick and tuned, through HTTP.

A job is a folder with `question.json`, and `train.jsonl` and `test.jsonl` of `text` and `label`.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline, make_union

from jev_runtime import Client
from jev_runtime.core.questions import Content
from loadtests.results import table
from tests.support.serving import LONG_DEADLINE, serving, shipped_config


class Rows(NamedTuple):
    states: list[Any]
    labels: list[str]

    @classmethod
    def read(cls, path: Path) -> "Rows":
        with path.open(encoding="utf-8-sig") as lines:
            rows = [json.loads(line) for line in lines if line.strip()]
        return cls([row["text"] for row in rows], [str(row["label"]) for row in rows])


class Job(NamedTuple):
    question: dict[str, Any]
    train: Rows
    test: Rows

    @classmethod
    def read(cls, folder: Path) -> "Job":
        question = json.loads((folder / "question.json").read_bytes())
        return cls(question, *(Rows.read(folder / f"{part}.jsonl") for part in ("train", "test")))

    def teach(self, client: Client, name: str, **settings: Any) -> None:
        client.define(name, {"q": self.question}, **settings)
        client.add_examples(name, self.train.states, {"q": self.train.labels})

    def ask(self, client: Client, states: Sequence[Any], **fields: Any) -> tuple[Any, Any]:
        """Each answer, and whether it was accepted. A state that got none counts as wrong."""
        replies: Any = client.decide_many(states, progress=False, **fields)
        answers = [reply.get("answers", {}).get("q", {}) for reply in replies]
        accepted = [bool(answer.get("x_certainty", {}).get("accept")) for answer in answers]
        return np.array([self._chosen(answer) for answer in answers]), np.array(accepted)

    def _chosen(self, answer: Any) -> str:
        if "noul" in answer:
            return "yes" if answer["noul"] > 0.5 else "no"
        if "score" in answer:
            level = max(answer["probabilities"], key=answer["probabilities"].get)
            return str(self.question["criteria"][int(level)])
        return str(answer.get("choice"))


def scores(labels: Sequence[str], answers: Any) -> str:
    macro = f1_score(labels, answers, labels=sorted(set(labels)), average="macro")
    return f"{np.mean(np.array(labels) == answers):.3f}, {macro:.3f}"


def tf_idf(job: Job) -> Any:
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    train, test = ([Content.of(s).plain for s in rows.states] for rows in (job.train, job.test))
    model = make_pipeline(features, LogisticRegression(C=10, max_iter=1000))
    return model.fit(train, job.train.labels).predict(test)


def cells(client: Client, job: Job, options: argparse.Namespace) -> Iterator[str]:
    states, labels = job.test
    some = np.random.default_rng(0).permutation(len(states))[: options.sample]
    asked = {"questions": {"q": job.question}, "overflow": "select", "samples": 1}
    yield scores([labels[i] for i in some], job.ask(client, [states[i] for i in some], **asked)[0])
    yield scores(labels, tf_idf(job))
    seconds = []
    for limit in (None, options.max_error):
        if limit == 0:
            yield from ("", "")
            continue
        job.teach(client, "job", max_error=limit)
        for tune in (False, True):
            started = time.monotonic()
            task = client.learn("job", progress=False, tune=tune)
            seconds.append(time.monotonic() - started)
            answers, accepted = job.ask(client, states, task="job")
            wrong = (answers != np.array(labels))[accepted]
            automated = f"{accepted.mean():.0%} ({wrong.mean():.1%})" if len(wrong) else "none"
            unused = ", not used" * (tune and not task["tuned"])
            yield (automated if limit else scores(labels, answers)) + unused
        client.delete_task("job")
    yield f"{seconds[0]:.0f}, {seconds[1]:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="It holds a folder for each job.")
    parser.add_argument("--only", action="append", metavar="JOB")
    parser.add_argument("--max-error", type=float, default=0.1, help="0 skips this part.")
    parser.add_argument(
        "--sample", type=int, default=100, help="Test rows to ask with no examples."
    )
    options = parser.parse_args()
    folders = sorted(path.parent for path in options.folder.glob("*/question.json"))
    jobs = {f.name: Job.read(f) for f in folders if f.name in (options.only or [f.name])}
    if not jobs:
        parser.error(f"{options.folder} has no such folder with a question.json")
    header = ["job", "no examples", "TF-IDF", "quick", "tuned"]
    header += ["quick: automated (wrong)", "tuned: automated (wrong)", "seconds: quick, tuned"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(shipped_config(**LONG_DEADLINE), Path(scratch)) as service,
        Client(service.url) as client,
    ):
        rows = ([name, *cells(client, job, options)] for name, job in jobs.items())
        table(f"Accuracy and macro-F1; automated at max_error {options.max_error:g}", header, rows)


if __name__ == "__main__":
    main()

"""The quality table: each job with no examples, with TF-IDF, quick and tuned, through HTTP.

A job is a folder with `question.json`, and `train.jsonl` and `test.jsonl` of `text` and `label`.
The shares that are automated come from `fit` with a guarantee, which holds examples out.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline, make_union

from jev_runtime import Client, fit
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

    def teach(self, client: Client, name: str) -> None:
        client.define(name, {"q": self.question})
        client.add_examples(name, self.train.states, {"q": self.train.labels})

    def tune(self, service: Any, name: str) -> tuple[int, float, float]:
        """Returns the quick version, the seconds that it took, and those that tuning took."""
        path, started = f"/v1/tasks/{name}", time.monotonic()
        task, quick = service.http.post(f"{path}/learn", json={"tune": True}).json(), None
        while task["state"] == "learning":
            time.sleep(1)
            task = service.http.get(path).json()
            if (
                not quick
                and (not task["progress"] or "tun" in task["progress"]["step"])
                and task["version"]
            ):
                quick = task["version"], time.monotonic() - started
        if task["error"] or not quick:
            raise SystemExit(f"learning failed: {task['error']}")
        return *quick, time.monotonic() - started - quick[1]

    def ask(self, client: Client, states: Sequence[Any], **fields: Any) -> Any:
        """Each answer. A state that got none counts as wrong."""
        replies: Any = client.decide_many(states, progress=False, **fields)
        return np.array([self.chosen(reply.get("answers", {}).get("q", {})) for reply in replies])

    def chosen(self, answer: Any) -> str:
        if "noul" in answer:
            return "yes" if answer["noul"] > 0.5 else "no"
        if "score" in answer:
            level = max(answer["probabilities"], key=answer["probabilities"].get)
            return str(self.question["criteria"][int(level)])
        return str(answer.get("choice"))


def scores(labels: Sequence[str], answers: Any) -> str:
    macro = f1_score(labels, answers, labels=sorted(set(labels)), average="macro")
    return f"{np.mean(np.array(labels) == answers):.3f}, {macro:.3f}"


def tf_idf(states: Sequence[Any], labels: Sequence[str]) -> Callable[[Sequence[Any]], Any]:
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    model = make_pipeline(features, LogisticRegression(C=10, max_iter=1000))
    model.fit([Content.of(state).plain for state in states], labels)
    return lambda new: model.predict([Content.of(state).plain for state in new])


def automated(job: Job, max_error: float, tune: bool) -> str:
    model = fit(*job.train, questions={"q": job.question}, max_error=max_error, tune=tune)
    answers = [found["q"] for found in model.predict(job.test.states)]
    pairs = zip(answers, job.test.labels, strict=True)
    wrong = [job.chosen(a) != label for a, label in pairs if a["x_certainty"]["accept"]]
    return f"{len(wrong) / len(answers):.0%} ({np.mean(wrong):.1%})" if wrong else "none"


def cells(service: Any, client: Client, job: Job, options: argparse.Namespace) -> Iterator[str]:
    states, labels = job.test
    some = np.random.default_rng(0).permutation(len(states))[: options.sample]
    asked = {"questions": {"q": job.question}, "overflow": "select", "samples": 1}
    yield scores([labels[i] for i in some], job.ask(client, [states[i] for i in some], **asked))
    yield scores(labels, tf_idf(*job.train)(states))
    job.teach(client, "job")
    quick, *seconds = job.tune(service, "job")
    yield scores(labels, job.ask(client, states, task=f"job@{quick}"))
    is_used = client.task("job")["tuned"]
    yield scores(labels, job.ask(client, states, task="job")) if is_used else "not used"
    client.delete_task("job")
    for tune in (False, True):
        yield automated(job, options.max_error, tune) if options.max_error else ""
    yield ", ".join(f"{one:.0f}" for one in seconds)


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
    header += ["quick: automated (wrong)", "tuned: automated (wrong)", "seconds: quick, tuning"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(shipped_config(**LONG_DEADLINE), Path(scratch)) as service,
        Client(service.url) as client,
    ):
        rows = ([name, *cells(service, client, job, options)] for name, job in jobs.items())
        table(f"Accuracy and macro-F1; automated at max_error {options.max_error:g}", header, rows)


if __name__ == "__main__":
    main()

"""Which texts a top is tuned on, and when an earlier top will still do."""

from typing import NamedTuple

import numpy as np

from jev_runtime.core.vectors import Array
from jev_runtime.engines.encoder.top import top_digest
from jev_runtime.engines.encoder.tuning import Checkpoint, Job, Target
from jev_runtime.learning.dataset import LEAST_RANDOM, Dataset
from jev_runtime.learning.fitting import Fitted
from jev_runtime.learning.model import Model
from jev_runtime.learning.report import LEAST_TO_TUNE
from jev_runtime.learning.rules import rows_to_check
from jev_runtime.learning.tuned import Tuned, TunedHead

VALIDATION_SHARE, MOST_VALIDATION = 0.15, 2000
LEAST_ROWS = 50  # of a question, on either side
LEAST_AN_OPTION = 5
MARGIN = 2 * LEAST_RANDOM  # rows
MOST_SEEN = 0.1  # of the held-out rows, that a top may have been tuned on. They are left out


class Plan(NamedTuple):
    job: Job
    questions: list[str]  # of its targets
    hashes: Array  # of the texts that it trains on

    def tuned(self, result: Checkpoint) -> Tuned:
        ends = np.cumsum([target.labels.shape[1] for target in self.job.targets])
        parts = np.hsplit(result.linear, ends[:-1])
        heads = map(self._head, self.job.targets, parts)
        by_question = dict(zip(self.questions, heads, strict=True))
        return Tuned(top_digest(result.top), by_question, self.hashes)

    def _head(self, target: Target, weights: Array) -> TunedHead:
        trained, weights = target.labels[~self.job.validates].sum(axis=0), weights.copy()
        # Validation took more than its share of a rare option, which made that look rarer still.
        kept = (trained + 1) / (target.labels.sum(axis=0) + 1)
        weights[-1] -= np.log(kept / (~self.job.validates).mean())
        taught = np.asarray(trained >= min(LEAST_AN_OPTION, trained.max()), np.float32)
        return TunedHead(weights, np.array([0.5, 0.5, 0], np.float32), taught)


def plan_tuning(quick: Fitted, seconds: float) -> Plan | None:
    """None if no question has enough examples."""
    dataset, hashes = quick.dataset, quick.dataset.hashes
    splits = {id_: s for id_, s in dataset.splits.items() if s.examples >= LEAST_TO_TUNE}
    if not splits:
        return None
    # The questions share one top, so a text that tests any of them trains none.
    tested = np.concatenate([split.test.hashes for split in dataset.splits.values()])
    places = np.unique(np.concatenate([split.all_train.places for split in splits.values()]))
    places = places[~np.isin(hashes[places], tested)]
    distinct = np.unique(hashes[places])
    count = min(MOST_VALIDATION, max(LEAST_RANDOM, int(VALIDATION_SHARE * len(distinct))))
    reserved = [
        distinct[-min(count, len(distinct) // 2) :],
        *(_reserved(dataset, i) for i in splits),
    ]
    validates = np.isin(hashes[places], np.concatenate(reserved))

    targets = {}
    for id_, split in splits.items():
        labels, known = np.zeros((2, len(hashes), len(split.names)), bool)
        rows = split.all_train
        labels[rows.places], known[rows.places] = rows.labels, rows.known
        sides = (validates, ~validates)
        if all(
            len(set(hashes[places[side & known[places].any(axis=1)]])) >= LEAST_ROWS
            for side in sides
        ):
            targets[id_] = Target(dataset.definition.asked[id_].kind, labels[places], known[places])
    if not targets:
        return None
    texts = [text.plain for text in quick.model.excerpts([dataset.texts[i] for i in places])]
    job = Job(texts, validates, list(targets.values()), seconds)
    return Plan(job, list(targets), np.unique(hashes[places[~validates]]))


def _reserved(dataset: Dataset, id_: str) -> Array:
    """The hashes of the rows that thresholds need, if rare options are to stay protected."""
    rows, required = dataset.splits[id_].validation, dataset.definition.requirements.get(id_)
    if not required:
        return np.zeros(0)
    rows, limits = rows[::-1], [required.max_miss or 1, *required.option_misses.values()]
    needed = (rows.labels & (rows.labels.cumsum(axis=0) <= rows_to_check(min(limits)))).any(axis=1)
    return np.asarray(rows.hashes[needed | (np.arange(len(rows)) < LEAST_RANDOM)])


def can_reuse(model: Model, dataset: Dataset) -> bool:
    """Whether the model's top can serve the task as it now is."""
    if not (tuned := model.tuned) or not tuned.heads.keys() <= dataset.splits.keys():
        return False
    if not np.isin(tuned.hashes, dataset.hashes).all():  # it has learned a text that was erased
        return False
    splits = {id_: dataset.splits[id_] for id_ in tuned.heads}
    return all(
        model.manifest.learned[id_].options == list(dataset.definition.offered[id_])
        # Once it has seen under about half of the texts, tuning again is worth its time.
        and LEAST_ROWS <= (~tuned.saw(split.train.hashes)).sum() <= len(tuned.hashes) + MARGIN
        and tuned.saw(split.test.hashes).sum() <= MOST_SEEN * len(split.test)
        and not tuned.saw(_reserved(dataset, id_)).any()
        for id_, split in splits.items()
    )

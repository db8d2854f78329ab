"""How much of a long text the encoder reads. The n-gram model always reads all of it."""

from collections.abc import Mapping

import numpy as np
from sklearn.linear_model import RidgeCV

from jev_runtime.core.questions import Content
from jev_runtime.core.vectors import Array
from jev_runtime.learning.dataset import Dataset
from jev_runtime.learning.linear import spread

LENGTHS = (256, 2048)  # characters of each column
LEAST_ROWS, USUAL_ROWS, MOST_ROWS, ROWS_AN_OPTION = 50, 150, 2000, 10
OUTLIER = 3  # times the median length. Such texts would take most of the trial's time


class LengthTrial:
    """Encode the states that are `due` at each length, and `choose`. None is the whole text."""

    def __init__(self, dataset: Dataset) -> None:
        trained = [split.train.places for split in dataset.splits.values()]
        places = np.unique(np.concatenate(trained))
        places = places[np.argsort(dataset.hashes[places], kind="stable")]
        states = [dataset.texts[place] for place in places]
        sizes = {n: np.array([len(s.excerpt(n).plain) for s in states]) for n in (*LENGTHS, None)}
        whole, is_cut = sizes[None], sizes[LENGTHS[0]] < sizes[None]
        # Only a cut that saves much is worth its risk.
        cuts = [length for length in LENGTHS if 2 * sizes[length].sum() <= whole.sum()]
        self.lengths: list[int | None] = (
            [*cuts, None] if cuts and is_cut.sum() >= LEAST_ROWS else []
        )
        usual = is_cut & (whole <= OUTLIER * np.median(whole[is_cut] if self.lengths else whole))
        options = max(len(split.names) for split in dataset.splits.values())
        count = min(MOST_ROWS, max(USUAL_ROWS, ROWS_AN_OPTION * options, len(places) // 10))
        self._places, self._dataset = places[usual][:count], dataset
        chosen = [dataset.texts[place] for place in self._places]
        self.due: dict[int | None, list[Content]] = {}
        self._rows: dict[int | None, list[int]] = {}
        # A short text is the same at several lengths, and is encoded once.
        row_of: dict[Content, int] = {}
        for length in self.lengths:
            by_excerpt = {state.excerpt(length): state for state in chosen}
            if new := [state for excerpt, state in by_excerpt.items() if excerpt not in row_of]:
                self.due[length] = new
            self._rows[length] = [row_of.setdefault(s.excerpt(length), len(row_of)) for s in chosen]

    def choose(self, vectors: Mapping[int | None, Array]) -> int | None:
        """The shortest that is within a standard error of the best."""
        if not self.due:
            return None
        every = np.concatenate([vectors[length] for length in self.due])
        errors = {length: self._errors(every[rows]) for length, rows in self._rows.items()}
        best = min(errors.values(), key=np.mean)
        near = (
            length
            for length, found in errors.items()
            if (found - best).sum() <= np.linalg.norm(found - best - (found - best).mean())
        )
        return next(near, None)

    def _errors(self, vectors: Array) -> Array:
        """Each row's squared error under ridge regression that leaves it out."""
        errors, inputs = np.zeros(len(vectors)), vectors / np.sqrt(spread(vectors))
        for split in self._dataset.splits.values():
            _, own, rows = np.intersect1d(self._places, split.train.places, return_indices=True)
            if len(own) > 2:
                model = RidgeCV(np.logspace(-1, 2, 7), store_cv_results=True)
                found = model.fit(inputs[own], split.train.labels[rows].astype(float)).cv_results_
                found = found.reshape(len(own), -1, found.shape[-1]).sum(axis=1)
                errors[own] += found[:, found.sum(axis=0).argmin()]
        return errors

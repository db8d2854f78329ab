"""Learning, step by step: for each question train a head, measure it and certify it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from jev_runtime.core.acceptance import Rule
from jev_runtime.core.languages import Languages, languages_among
from jev_runtime.core.questions import option_names
from jev_runtime.core.vectors import Array, Vectors, in_chunks
from jev_runtime.learning.certification import Certificate, certify
from jev_runtime.learning.columns import Columns
from jev_runtime.learning.dataset import HELD_OUT_SHARE, Dataset, Rows
from jev_runtime.learning.head import Head, TagHead
from jev_runtime.learning.history import Risk
from jev_runtime.learning.manifest import ALWAYS, CurvePoint, Learned, Manifest, Quality
from jev_runtime.learning.metrics import Predictions
from jev_runtime.learning.model import Model
from jev_runtime.learning.ngrams import ngrams_of
from jev_runtime.learning.predictor import Encoded, predict_question
from jev_runtime.learning.report import (
    accuracy_fields,
    diagnose,
    level_errors,
    option_figures,
    overlooked,
    with_advice,
    with_outcome,
)
from jev_runtime.learning.training import Features, Trained, train, train_tags

LANGUAGE_ROWS = 5000  # enough to find a task's languages by


class Evaluation(NamedTuple):
    """A head's answers to the rows of a `Split`. It was not trained on the row that it answers."""

    train: Predictions  # by cross-validation
    validation: Predictions
    test: Predictions


class Fitted(NamedTuple):
    model: Model
    dataset: Dataset  # whose splits the evaluations follow
    evaluations: dict[str, Evaluation]
    risk: dict[str, Risk]  # the task's accounts, after its tests


def fit_encoded(
    dataset: Dataset,
    vectors: Vectors,
    encoder: str | None,
    languages: Languages,
    max_characters: int | None = None,
    begin: Callable[[str], None] = lambda step: None,
) -> Fitted:
    """The quick model, from the vectors of the dataset's texts. `begin` is told each step."""
    features = Features(_as_stored(vectors.rows), list(map(ngrams_of, dataset.texts)))
    heads, learned, validations = {}, {}, {}
    for id_ in dataset.splits:
        begin(f"training {id_}")
        heads[id_], learned[id_], validations[id_] = _train(dataset, id_, features, max_characters)
    used = np.unique(np.concatenate([head.members for head in heads.values()]))
    heads = {
        i: replace(head, members=np.searchsorted(used, head.members)) for i, head in heads.items()
    }
    manifest = Manifest(
        definition=dataset.definition,
        encoder=encoder,
        learned=learned,
        max_characters=max_characters,
    )
    model, evaluations = Model(manifest, heads, features.vectors[used], vectors.probe), {}
    risk = dict(dataset.history.risk)
    for id_, split in dataset.splits.items():
        predict = partial(predict_rows, model, id_, dataset, vectors=vectors, languages=languages)
        # Cross-validation has answered most of the validation rows, but for their labels.
        rest = split.validation[~np.isin(split.validation.places, split.train.places)]
        row_of = {place: row for row, place in enumerate([*split.train.places, *rest.places])}
        answered = (validations[id_] + predict(rest))[[row_of[p] for p in split.validation.places]]
        validation = replace(answered, truth=split.validation.labels)
        evaluations[id_] = found = Evaluation(validations[id_], validation, predict(split.test))
        learned[id_] = certified(learned[id_], dataset, id_, found, risk)
    return Fitted(model.with_learned(learned), dataset, evaluations, risk)


def predict_rows(
    model: Model, id_: str, dataset: Dataset, rows: Rows, vectors: Vectors, languages: Languages
) -> Predictions:
    """The head's answers, just as the service would give them."""
    head, found = model.heads[id_], []
    for chunk in in_chunks(rows.places):
        encoded = Encoded.of(
            [dataset.texts[i] for i in chunk], vectors.part(chunk), model.exemplars, languages
        )
        found += predict_question(
            head,
            model.tuned_head(id_),
            model.manifest.learned[id_],
            model.definition.offered[id_],
            encoded,
            False,
        )
    probabilities = np.reshape([one.answer.probabilities for one in found], rows.labels.shape)
    chosen = np.zeros_like(rows.labels)
    for row, one in enumerate(found):
        chosen[row, list(one.answer.chosen)] = True
    covered = np.array([one.covered for one in found], bool)
    return judged(
        Predictions(probabilities, chosen, rows.labels, isinstance(head, TagHead), covered), rows
    )


def certified(
    learned: Learned, dataset: Dataset, id_: str, evaluation: Evaluation, risk: dict[str, Risk]
) -> Learned:
    """With each option's figures, and the guarantee's test if there is one. It spends of `risk`."""
    split, definition = dataset.splits[id_], dataset.definition
    required, history = definition.requirements.get(id_), dataset.history
    tolerance = required.tolerance if required else 0
    train, validation, test = (replace(rows, tolerance=tolerance) for rows in evaluation)
    tested, certificate = required, Certificate(Rule(), Risk())
    if required and required.max_miss:
        doubted = set(history.refuted_options.get(id_, ())) & set(required.options)
        misses = dict.fromkeys(sorted(doubted), required.max_miss) | required.option_misses
        tested = required.model_copy(update={"option_misses": misses})
    if tested:
        serves = learned.quality.source != "pool" or learned.pool_setup
        certificate = certify(
            validation,
            test if serves else test[:0],
            tested,
            risk.get(id_, Risk()),
            representative=split.representative,
            automatic=dataset.automatic,
        )
        risk[id_] = certificate.risk

    # A tuned head's validation rows have more than their share of rare options.
    is_tuned = learned.quality.tuning and learned.quality.tuning.serves
    is_fair = split.representative and len(validation) and not is_tuned
    seen = (validation if is_fair else train) + test
    options = option_figures(learned.options, seen, seen.accepted(certificate.rule))
    options = {
        name: found.but(examples=count)
        for (name, found), count in zip(options.items(), split.counts.tolist(), strict=True)
    }
    quality = learned.quality.but(options=options, warnings=overlooked(options))
    if definition.asked[id_].kind == "score":
        errors = level_errors(seen)
        quality = quality.but(
            mean_error=float(errors.mean()), within_one=float((errors <= 1).mean())
        )
    if tested:
        quality = with_outcome(
            quality, tested, certificate, validation, test, HELD_OUT_SHARE, split.representative
        )
    if quality.guarantee:
        quality = quality.but(guarantee=quality.guarantee.but(teacher=split.teacher))
    # Only a certified version ends a refutation.
    since = history.refuted_at.get(id_, 0) if quality.guarantee else 0
    return learned.but(
        **dict(certificate.rule), requirements=required, certified_from=since, quality=quality
    )


def _train(
    dataset: Dataset, id_: str, features: Features, max_characters: int | None
) -> tuple[Head | TagHead, Learned, Predictions]:
    question, split = dataset.definition.asked[id_], dataset.splits[id_]
    rows, names = split.train, split.names
    trained: Trained
    if question.kind == "set":
        trained = train_tags(features, rows.places, rows.labels, rows.known, rows.hashes, names)
    else:
        trained = train(
            features,
            rows.places,
            rows.labels.argmax(axis=1),
            rows.hashes,
            names,
            question.kind == "score",
        )
    head = replace(trained.head, ngram_weights=_as_stored(trained.head.ngram_weights))
    thresholds = head.thresholds if isinstance(head, TagHead) else None
    validation = Predictions.of(
        trained.probabilities, rows.labels, thresholds is not None, thresholds
    )
    validation = judged(
        replace(validation, covered=trained.similarity >= trained.min_similarity), rows
    )
    states, options = [dataset.texts[place] for place in rows.places], option_names(question)
    quotes = [dataset.texts[p].text if dataset.quotable[p] else None for p in rows.places]
    # A head that has seen one answer only would give it to everything.
    varied = len(np.unique(rows.labels, axis=0)) > 1
    quality = Quality(
        examples=split.examples,
        source="learned" if varied else "pool",
        head_accuracy=float(validation.right.mean()),
        max_characters=max_characters,
        tfidf_accuracy=trained.tfidf_accuracy,
        learning_curve=[
            CurvePoint(examples=count, accuracy=accuracy)
            for count, accuracy in trained.learning_curve.items()
        ],
        options_without_examples=[options[i] for i in np.flatnonzero(head.untaught)],
        **accuracy_fields(validation),
        **diagnose(options, validation, quotes),
    )
    learned = Learned(
        options=options,
        columns=Columns.among(states),
        least_likeness=trained.min_similarity,
        languages=languages_among(states[:LANGUAGE_ROWS]),
        pool_below=0 if varied else ALWAYS,
        quality=with_advice(quality),
    )
    return head, learned, validation


def judged(found: Predictions, rows: Rows) -> Predictions:
    """A tag that was not on offer for a row is not held against its answer."""
    return replace(found, truth=np.where(rows.known, found.truth, found.chosen))


def _as_stored(array: Array) -> Array:
    """Rounded to 16 bits, so that what is certified is what serves."""
    return array.astype(np.float16).astype(np.float32)

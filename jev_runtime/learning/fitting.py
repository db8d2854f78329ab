"""Learning, step by step: for each question train a head, measure it and certify it."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jev_runtime.core.acceptance import Rule
from jev_runtime.core.languages import Languages, languages_among
from jev_runtime.core.questions import option_names
from jev_runtime.core.vectors import Array, Vectors, in_chunks
from jev_runtime.learning.certification import Certificate, certify
from jev_runtime.learning.columns import Columns
from jev_runtime.learning.dataset import Dataset, Rows
from jev_runtime.learning.head import Head, TagHead, exemplar_rows
from jev_runtime.learning.history import Risk
from jev_runtime.learning.manifest import ALWAYS, CurvePoint, Learned, Manifest, Quality
from jev_runtime.learning.metrics import Predictions
from jev_runtime.learning.model import Model
from jev_runtime.learning.ngrams import ngrams_of
from jev_runtime.learning.predictor import Encoded
from jev_runtime.learning.report import (
    accuracy_fields,
    diagnose,
    level_errors,
    option_figures,
    overlooked,
    with_advice,
    with_outcome,
)
from jev_runtime.learning.stages import Stages, choose_exit
from jev_runtime.learning.training import Features, Trained, train, train_tags

LANGUAGE_ROWS = 5000  # enough to find a task's languages by


class Evaluation(NamedTuple):
    """The answers to the rows of a `Split`. None is from a model that was trained on its row."""

    train: Predictions  # by cross-validation
    validation: Predictions
    test: Predictions


class Fitted(NamedTuple):
    model: Model
    dataset: Dataset  # whose splits the evaluations follow
    evaluations: dict[str, Evaluation]
    stages: dict[str, tuple[Stages, Stages]]  # of the training rows, and of the validation rows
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
    trained = {}
    for id_ in dataset.splits:
        begin(f"training {id_}")
        trained[id_] = _train(dataset, id_, features, max_characters)
    kept = {id_: exemplar_rows(head) for id_, (head, _, _) in trained.items()}
    used = np.unique(np.concatenate([rows for own in kept.values() for rows in own.values()]))
    heads = {
        id_: replace(head, **{name: used.searchsorted(rows) for name, rows in kept[id_].items()})
        for id_, (head, _, _) in trained.items()
    }
    learned = {id_: own for id_, (_, own, _) in trained.items()}
    manifest = Manifest(
        definition=dataset.definition,
        encoder=encoder,
        learned=learned,
        max_characters=max_characters,
    )
    model = Model(manifest, heads, features.vectors[used], vectors.probe)
    head_alone = model.with_learned({id_: one.but(early_exit=None) for id_, one in learned.items()})
    risk, evaluations, stages = dict(dataset.history.risk), {}, {}
    for id_, (head, own, by_folds) in trained.items():
        split = dataset.splits[id_]
        # Cross-validation has answered most of the validation rows, but for their labels.
        rest = split.validation[~np.isin(split.validation.places, split.train.places)]
        answered = by_folds + Stages(
            predict_rows(head_alone, id_, dataset, rest, vectors, languages),
            *head.by_ngrams([features.ngrams[place] for place in rest.places]),
            by_folds.off_topic,
        )
        row_of = {place: row for row, place in enumerate([*split.train.places, *rest.places])}
        answered = answered[[row_of[place] for place in split.validation.places]]
        validation = replace(answered, head=replace(answered.head, truth=split.validation.labels))
        stages[id_] = by_folds, validation
        evaluations[id_] = found = Evaluation(
            by_folds.served(own.early_exit),
            validation.served(own.early_exit),
            predict_rows(model, id_, dataset, split.test, vectors, languages),
        )
        learned[id_] = certified(own, dataset, id_, found, risk)
    return Fitted(model.with_learned(learned), dataset, evaluations, stages, risk)


def predict_rows(
    model: Model, id_: str, dataset: Dataset, rows: Rows, vectors: Vectors, languages: Languages
) -> Predictions:
    """The model's answers, just as the service would give them."""
    predictor, chosen = model.predictor(id_, False), np.zeros_like(rows.labels)
    probabilities, covered = np.zeros(chosen.shape), np.zeros(len(rows), bool)
    for chunk in in_chunks(np.arange(len(rows))):
        places = rows.places[chunk]
        encoded = Encoded.of(
            [dataset.texts[i] for i in places], vectors.part(places), model.exemplars, languages
        )
        for row, one in zip(chunk, predictor.predict(encoded), strict=True):
            probabilities[row], covered[row] = one.answer.probabilities, one.covered
            chosen[row, list(one.answer.chosen)] = True
    is_set = isinstance(predictor.head, TagHead)
    return judged(Predictions(probabilities, chosen, rows.labels, is_set, covered), rows)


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
    seen = (validation if is_fair else train) + test[test.truth.any(axis=1) | test.is_set]
    options = option_figures(definition.offered[id_], seen, seen.accepted(certificate.rule))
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
            quality,
            tested,
            certificate,
            validation,
            test,
            split.held_out_share,
            split.representative,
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
) -> tuple[Head | TagHead, Learned, Stages]:
    question, split = dataset.definition.asked[id_], dataset.splits[id_]
    rows, every, names = split.train, split.all_train, split.names
    trained: Trained
    if question.kind == "set":
        trained = train_tags(features, rows.places, rows.labels, rows.known, rows.hashes, names)
    else:
        labels, is_score = every.labels.argmax(axis=1), question.kind == "score"
        trained = train(features, every.places, labels, rows.hashes, names, is_score)
    head = replace(trained.head, ngram_weights=_as_stored(trained.head.ngram_weights))
    thresholds = head.thresholds if isinstance(head, TagHead) else None
    found = Predictions.of(trained.probabilities, rows.labels, thresholds is not None, thresholds)
    least = np.full(len(rows), trained.min_similarity)
    if isinstance(head, Head) and len(split.off_topic):
        head, others = replace(head, off_topic=split.off_topic), features.vectors[split.off_topic]
        cosines = (features.vectors[chunk] @ others.T for chunk in in_chunks(rows.places))
        least = np.maximum(least, np.concatenate([some.max(axis=1) for some in cosines]))
    found = judged(replace(found, covered=trained.similarity >= least), rows)
    off_topic, _ = head.by_ngrams([features.ngrams[place] for place in split.off_topic])
    stages = Stages(found, trained.ngram_logits, trained.coverage, off_topic)
    early_exit = choose_exit(stages, dataset.definition.requirements.get(id_))
    validation = stages.served(early_exit)
    states, options = [dataset.texts[place] for place in rows.places], option_names(question)
    quotes = [dataset.texts[p].text if dataset.quotable[p] else None for p in rows.places]
    # A head that has seen one answer only would give it to everything.
    varied = (rows.labels != rows.labels[0]).any()
    quality = Quality(
        examples=split.examples,
        source="learned" if varied else "pool",
        head_accuracy=float(validation.right.mean()),
        stages=stages.shares(early_exit) if varied else {"pool": 1},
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
        options=[*options],
        columns=Columns.among(states),
        least_likeness=trained.min_similarity,
        exemplars_below=every.hashes[~np.isin(every.places, head.members)].min(initial=1),
        early_exit=early_exit,
        languages=languages_among(states[:LANGUAGE_ROWS]),
        pool_below=0 if varied else ALWAYS,
        quality=with_advice(quality),
    )
    return head, learned, stages


def judged(found: Predictions, rows: Rows) -> Predictions:
    """A tag that was not on offer for a row is not held against its answer."""
    return replace(found, truth=np.where(rows.known, found.truth, found.chosen))


def _as_stored(array: Array) -> Array:
    """Rounded to 16 bits, so that what is certified is what serves."""
    return array.astype(np.float16).astype(np.float32)

"""Learning, step by step: for each question train a head, measure it and certify it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jev_runtime.core.acceptance import CONFIDENCE
from jev_runtime.core.languages import Languages, languages_among
from jev_runtime.core.questions import MAX_TASK_OPTIONS, option_names
from jev_runtime.core.validation import Section, validate
from jev_runtime.core.vectors import Array, Vectors, in_chunks
from jev_runtime.engines.encoder.blocking import EncoderChoice, blocking_encoder
from jev_runtime.files.frames import labelled_states, list_of
from jev_runtime.files.outputs import text_of
from jev_runtime.learning.certification import certify
from jev_runtime.learning.dataset import Dataset, Rows
from jev_runtime.learning.definition import Definition, LabelledState, examples_of
from jev_runtime.learning.examples import Example
from jev_runtime.learning.head import Head, TagHead
from jev_runtime.learning.manifest import ALWAYS, Guarantee, Learned, Manifest, Quality
from jev_runtime.learning.metrics import Predictions
from jev_runtime.learning.model import Model, states_of
from jev_runtime.learning.ngrams import ngrams_of
from jev_runtime.learning.predictor import Encoded, predict_question
from jev_runtime.learning.report import accuracy_fields, diagnose, examples_needed
from jev_runtime.learning.training import Features, Trained, train, train_tags
from jev_runtime.settings.sections import LimitSettings

LANGUAGE_ROWS = 5000  # enough to find a task's languages by
LABEL = "label"  # the id of the question that a plain list of labels makes


class Evaluation(NamedTuple):
    """A head's answers to rows that it was not trained on."""

    validation: Predictions  # to the training rows, by cross-validation
    test: Predictions  # to the held-out rows


class Fitted(NamedTuple):
    model: Model
    evaluations: dict[str, Evaluation]


def fit(
    texts: Iterable[Any],
    labels: Any,
    *,
    questions: Mapping[str, Any] | None = None,
    encoder: EncoderChoice = None,
    **settings: Any,
) -> Model:
    """Learns to answer from labelled texts, in this process.

    >>> model = fit(texts, ["billing", "shipping", ...], max_error=0.05)

    `labels` is a list, which makes the question `label`, or a dict of lists by question id. None
    means no label. Without `questions`, booleans make a yes/no question, lists a set, and anything
    else a choice. `settings` are those of a task's definition, such as `max_error`.
    """
    states = states_of(texts)
    only = next(iter(questions)) if questions and len(questions) == 1 else LABEL
    given = labels if isinstance(labels, Mapping) or hasattr(labels, "columns") else {only: labels}
    columns = {id_: list_of(given[id_]) for id_ in getattr(given, "columns", given)}
    asked = questions or {id_: _question_for(column) for id_, column in columns.items()}
    definition = validate(Definition, {"questions": asked, **settings})
    limits = LimitSettings(options=MAX_TASK_OPTIONS)
    definition.check(limits)
    rows = validate(_Rows, {"examples": labelled_states(states, columns)}).examples
    merged: dict[str, Example] = {}
    for example in examples_of(rows, definition, limits):  # as in the store, later labels count
        earlier = merged.get(example.key, example).labels
        merged[example.key] = example._replace(labels=earlier | example.labels)
    examples, encoder = sorted(merged.values()), blocking_encoder(encoder)
    dataset = Dataset(definition, examples)
    fitted = fit_encoded(dataset, encoder.encode(dataset.texts), encoder.name, encoder.languages)
    return replace(fitted.model, encoder=encoder, examples=examples)


def fit_encoded(
    dataset: Dataset,
    vectors: Vectors,
    encoder: str | None,
    languages: Languages,
    begin: Callable[[str], None] = lambda step: None,
) -> Fitted:
    """`fit`, once the encoder has run on the dataset's texts. `begin` is told each step."""
    features = Features(_as_stored(vectors.rows), [ngrams_of(text.plain) for text in dataset.texts])
    heads, learned, validations = {}, {}, {}
    for id_ in dataset.splits:
        begin(f"training {id_}")
        heads[id_], learned[id_], validations[id_] = _train(dataset, id_, features)
    used = np.unique(np.concatenate([head.members for head in heads.values()]))
    heads = {
        i: replace(head, members=np.searchsorted(used, head.members)) for i, head in heads.items()
    }
    manifest = Manifest(definition=dataset.definition, encoder=encoder, learned=learned)
    model, evaluations = Model(manifest, heads, features.vectors[used], vectors.probe), {}
    for id_, split in dataset.splits.items():
        test = predict_rows(model, id_, dataset, split.test, vectors.rows, languages)
        evaluations[id_] = Evaluation(validations[id_], test)
        if learned[id_].pool_below <= 1:
            learned[id_] = certified(learned[id_], dataset, id_, evaluations[id_])
    return Fitted(model.with_learned(learned), evaluations)


def predict_rows(
    model: Model, id_: str, dataset: Dataset, rows: Rows, vectors: Array, languages: Languages
) -> Predictions:
    """The head's answers, just as the service would give them."""
    head, found = model.heads[id_], []
    for chunk in in_chunks(rows.places):
        encoded = Encoded.of(
            [dataset.texts[i] for i in chunk], vectors[chunk], model.exemplars, languages
        )
        found += predict_question(head, model.manifest.learned[id_], encoded, False)
    probabilities = np.reshape([one.answer.probabilities for one in found], rows.labels.shape)
    return _predictions(head, probabilities, rows, np.array([one.covered for one in found], bool))


def certified(learned: Learned, dataset: Dataset, id_: str, evaluation: Evaluation) -> Learned:
    """With the outcome of testing the guarantee, if the task asks for one."""
    (validation, test), quality = evaluation, learned.quality
    if (max_error := dataset.definition.max_error) is None:
        return learned
    if (threshold := certify(validation, test, max_error)) is None:
        needed = examples_needed(
            validation.top, ~validation.right, quality.examples, max_error, CONFIDENCE
        )
        return learned.but(
            threshold=None,
            certified_from=0,
            quality=quality.but(guarantee=None, examples_needed=needed),
        )
    accepted = test.covered & (test.top >= threshold)
    guarantee = Guarantee(
        max_error=max_error,
        confidence=CONFIDENCE,
        rows=len(test),
        accepted=accepted.mean(),
        error=(~test.right[accepted]).mean(),
    )
    quality = quality.but(guarantee=guarantee, examples_needed=None)
    return learned.but(
        threshold=threshold, certified_from=dataset.refuted_at.get(id_, 0), quality=quality
    )


def _train(
    dataset: Dataset, id_: str, features: Features
) -> tuple[Head | TagHead, Learned, Predictions]:
    question, (rows, _, names, examples) = dataset.definition.asked[id_], dataset.splits[id_]
    trained: Trained
    if question.kind == "set":
        trained = train_tags(features, rows.places, rows.labels, rows.hashes, names)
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
    validation = _predictions(
        head, trained.probabilities, rows, trained.similarity >= trained.min_similarity
    )
    states, options = [dataset.texts[place] for place in rows.places], option_names(question)
    quotes = [dataset.texts[p].text if dataset.quotable[p] else None for p in rows.places]
    # A head that has seen one answer only would give it to everything.
    varied = len(np.unique(rows.labels, axis=0)) > 1
    quality = Quality(
        examples=examples,
        source="learned" if varied else "pool",
        head_accuracy=float(validation.right.mean()),
        options_without_examples=[options[i] for i in np.flatnonzero(head.untaught)],
        **accuracy_fields(validation),
        **diagnose(options, validation, quotes),
    )
    learned = Learned(
        least_likeness=trained.min_similarity,
        languages=languages_among(states[:LANGUAGE_ROWS]),
        pool_below=0 if varied else ALWAYS,
        quality=quality,
    )
    return head, learned, validation


def _predictions(
    head: Head | TagHead, probabilities: Array, rows: Rows, covered: Array
) -> Predictions:
    thresholds = head.thresholds if isinstance(head, TagHead) else None
    found = Predictions.of(probabilities, rows.labels, thresholds is not None, thresholds)
    return replace(found, covered=covered)


def _as_stored(array: Array) -> Array:
    """Rounded to 16 bits, so that what is certified is what serves."""
    return array.astype(np.float16).astype(np.float32)


def _question_for(column: Sequence[Any]) -> dict[str, Any]:
    labels = [label for label in column if label is not None]
    if labels and all(isinstance(label, bool) for label in labels):
        return {"type": "noul"}
    is_set = any(isinstance(label, list) for label in labels)
    options = (one for label in labels for one in (label if isinstance(label, list) else [label]))
    return {
        "type": "set" if is_set else "choice",
        "criteria": dict.fromkeys(sorted(set(map(text_of, options)))),
    }


class _Rows(Section):
    examples: list[LabelledState]

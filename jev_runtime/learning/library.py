"""`jev_runtime.fit`: all of learning in the caller's process, from texts and labels."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from jev_runtime.core.questions import MAX_TASK_OPTIONS, Content, Kind
from jev_runtime.core.validation import Section, validate
from jev_runtime.core.vectors import Vectors
from jev_runtime.engines.encoder.blocking import BlockingEncoder, EncoderChoice, blocking_encoder
from jev_runtime.engines.encoder.top import Top
from jev_runtime.engines.encoder.tuning import Checkpoint, Job
from jev_runtime.files.frames import labelled_frame
from jev_runtime.files.labelled import LabelReader
from jev_runtime.files.teaching import examples_in, question_for
from jev_runtime.learning.dataset import Dataset
from jev_runtime.learning.definition import Definition, LabelledState, TuningRequest, examples_of
from jev_runtime.learning.examples import Example
from jev_runtime.learning.excerpts import LengthTrial
from jev_runtime.learning.fitting import fit_encoded
from jev_runtime.learning.history import History
from jev_runtime.learning.model import Model, states_of
from jev_runtime.learning.tuning import placed, unseen_places, with_too_few_named, with_tuning
from jev_runtime.learning.tuning_plan import plan_tuning
from jev_runtime.settings.sections import LimitSettings

LABEL = "label"  # the id of the question that a plain list of labels makes


def fit(
    texts: Iterable[Any],
    labels: Any,
    *,
    questions: Mapping[str, Any] | None = None,
    encoder: EncoderChoice = None,
    tune: bool = False,
    tune_seconds: float | None = None,
    **settings: Any,
) -> Model:
    """Learns to answer from labelled texts, in this process.

    >>> model = fit(texts, ["billing", "shipping", ...], max_error=0.05)

    `labels` is a list, which makes the question `label`, or a dict of lists by question id. None
    means no label. Without `questions`, booleans make a yes/no question, lists a set, and anything
    else a choice. `settings` are those of a task's definition, such as `max_error`.

    `tune` also tunes the encoder's top layers, which takes minutes and helps with tone and stance.
    It trains for at most `tune_seconds`, and the result is kept only where it measures better.
    """
    states = states_of(texts)
    only = next(iter(questions)) if questions and len(questions) == 1 else LABEL
    given = labels if isinstance(labels, Mapping) or hasattr(labels, "columns") else {only: labels}
    reader = LabelReader(frame := labelled_frame(states, given))
    asked = questions or {
        id_: question_for(reader, id_, None, _kind_of(row.cells[id_] for row in frame.table.rows()))
        for id_ in frame.label_columns
    }
    definition = validate(Definition, {"questions": asked, **settings})
    limits = LimitSettings(options=MAX_TASK_OPTIONS)
    definition.check(limits)
    request = validate(TuningRequest, {"tune": tune, "tune_seconds": tune_seconds})
    rows = validate(_Rows, {"examples": examples_in(reader, asked, strict=True).examples}).examples
    merged: dict[str, Example] = {}
    for example in examples_of(rows, definition, limits):  # as in the store, later labels count
        earlier = merged.get(example.key, example).labels
        merged[example.key] = example._replace(labels=earlier | example.labels, created=time.time())
    examples, encoder = sorted(merged.values()), blocking_encoder(encoder)
    dataset = Dataset(definition, examples)
    trial = LengthTrial(dataset)

    def encode(some: Sequence[Content], length: int | None, top: Top | None = None) -> Vectors:
        return encoder.encode([state.excerpt(length) for state in some], top)

    length = trial.choose({n: encode(states, n).rows for n, states in trial.due.items()})
    vectors, top = encode(dataset.texts, length), None
    fitted = fit_encoded(dataset, vectors, encoder.name, encoder.languages, length)
    if tune and (plan := plan_tuning(fitted, request.tune_seconds or limits.tuning_seconds)):
        result = _run(encoder, plan.job)
        tuned, top = plan.tuned(result), result.top
        unseen = unseen_places(dataset, tuned)
        found = encode([dataset.texts[i] for i in unseen], length, Top.held(tuned.top, top))
        fitted = with_tuning(fitted, tuned, placed(vectors, unseen, found), encoder.languages)
    elif tune:
        fitted = fitted._replace(model=with_too_few_named(fitted.model))
    return replace(
        fitted.model,
        top=top if fitted.model.tuned else None,
        encoder=encoder,
        examples=examples,
        history=History(risk=fitted.risk),
    )


def _run(encoder: BlockingEncoder, job: Job) -> Checkpoint:
    # The bar shows only on a terminal.
    with tqdm(desc="tuning", total=100, disable=None, leave=False) as bar:
        for progress in encoder.tune(job):
            bar.update(int(100 * progress.share) - bar.n)
    assert progress.checkpoint
    return progress.checkpoint


def _kind_of(column: Iterable[Any]) -> Kind:
    types = {type(label) for label in column if label is not None}
    return "noul" if types == {bool} else "set" if list in types else "choice"


class _Rows(Section):
    examples: list[LabelledState]

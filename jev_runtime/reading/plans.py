"""What a pool is shown of a stage's questions, and how its reads become their answers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from jev_runtime.core.answers import Answer
from jev_runtime.core.languages import Language, language_of
from jev_runtime.core.query import Policy
from jev_runtime.core.questions import Content, Context, Question
from jev_runtime.core.reads import Read, ReadSet
from jev_runtime.core.vectors import Array
from jev_runtime.engines.encoder.settings import Encoder
from jev_runtime.reading.assistance import Assistance, check_readable, unknown_language
from jev_runtime.reading.resampling import conclude
from jev_runtime.reading.sets import set_answer, tag_question
from jev_runtime.reading.shortlists import Shortlist


@dataclass(slots=True)
class Plan:
    questions: list[Question]
    language: Language | None = None
    unreadable: str | None = None  # why the pool cannot read the state
    shortlists: dict[Question, Shortlist] = field(default_factory=dict)
    for_encoder: set[Question] = field(default_factory=set)  # it answers these alone

    def shown(self) -> list[Question]:
        asked = (q for q in self._single() if q not in self.for_encoder)
        shown = [self.shortlists[q].question(q) if q in self.shortlists else q for q in asked]
        return list(dict.fromkeys(shown))

    def shortlisted_choices(self) -> list[Question]:
        """As the pool sees them."""
        choices = (q for q in self.shortlists if q.kind == "choice" and q not in self.for_encoder)
        return list(dict.fromkeys(self.shortlists[q].question(q) for q in choices))

    def first_answers(
        self, read_sets: Mapping[Question, ReadSet], biases: Mapping[Question, Read], policy: Policy
    ) -> dict[Question, Answer]:
        def answer(question: Question) -> Answer:
            if (shortlist := self.shortlists.get(question)) is None:
                return conclude(read_sets[question], policy, "shed")
            if question in self.for_encoder:
                warning = f"{self.unreadable}, so the encoder answered"
                return replace(shortlist.answer_alone(policy), warning=warning)
            shown = shortlist.question(question)
            return shortlist.answer(read_sets[shown], biases.get(shown), policy)

        return {question: answer(question) for question in self._single()}

    def answer(self, question: Question, found: Mapping[Question, Answer]) -> Answer:
        """`found` are the first answers, as any second looks have left them."""
        if question.kind != "set":
            return found[question]
        tags = {tag: found[asked] for tag, asked in self._tags(question).items()}
        return set_answer(tags, self.shortlists.get(question))

    def _single(self) -> list[Question]:
        """The questions that have one answer, with a set's tags in its place."""
        parts = (self._tags(q).values() if q.kind == "set" else (q,) for q in self.questions)
        return [question for part in parts for question in part]

    def _tags(self, whole: Question) -> dict[int, Question]:
        shortlist = self.shortlists.get(whole)
        tags = shortlist.places if shortlist else range(len(whole.options))
        return {tag: tag_question(whole, tag) for tag in tags}


async def plan_reads(
    questions: Iterable[Question],
    context: Context,
    assistance: Assistance | None,
    encoder: Encoder,
    vectors: dict[Content, Array],
) -> Plan:
    plan = Plan(list(dict.fromkeys(questions)))
    if assistance:
        if assistance.pool_languages is not None:
            plan.language = language = language_of(context.state)
            plan.unreadable = unknown_language(language, assistance.pool_languages)
            alone = (q for q in plan.questions if assistance.answers_alone(q, context, language))
            plan.for_encoder = set(alone)
        # The encoder sees no images, so it would shortlist blindly.
        many = (q for q in plan.questions if assistance.shortlists(q) and not context.images)
        if ranked := list(dict.fromkeys([*many, *plan.for_encoder])):
            found = await assistance.rank(ranked, context, encoder, vectors)
            plan.shortlists = dict(zip(ranked, found, strict=True))
    for question in plan.questions:
        if question not in plan.shortlists:
            check_readable(question)
    return plan

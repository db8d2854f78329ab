"""When the encoder helps a pool: with too many options, and with a language that it lacks."""

from collections.abc import Sequence

from msgspec import Struct

from jev_runtime.core.concurrency import gather_or_cancel
from jev_runtime.core.errors import CannotRead, Excess
from jev_runtime.core.languages import Language, Languages
from jev_runtime.core.questions import MAX_OPTIONS, Content, Context, Question, option_texts
from jev_runtime.core.vectors import Array
from jev_runtime.engines.encoder.settings import Encoder
from jev_runtime.reading.shortlists import Shortlist

# Of a state that is compared with options. A vector of more would say little, and take long.
MOST_CHARACTERS = 32_000


class Assistance(Struct, frozen=True):
    """What the encoder can do for one pool."""

    encoder_languages: Languages
    pool_languages: Languages | None
    above: int  # options
    shortlist: int
    corrects_bias: bool

    def shortlists(self, question: Question) -> bool:
        return is_shortlisted(question, self.above)

    def answers_alone(self, question: Question, context: Context, language: Language) -> bool:
        return (
            question.kind == "choice"
            and not language.may_be_in(self.pool_languages)
            and language.code in self.encoder_languages
            and not (context.images or question.given)
            and len(context.state.text) <= MOST_CHARACTERS
        )

    async def rank(
        self,
        questions: Sequence[Question],
        context: Context,
        encoder: Encoder,
        vectors: dict[Content, Array],
    ) -> list[Shortlist]:
        """`vectors` are those that the decision has already, and gain the state's."""
        state, salt = context.state, context.cache_salt
        if (size := len(state.text)) > MOST_CHARACTERS:
            message = (
                f"the state has {size} characters, and a shortlist's limit is {MOST_CHARACTERS}"
            )
            raise CannotRead(message, questions[0], Excess(size, MOST_CHARACTERS, "characters"))
        if state not in vectors:
            [vectors[state]] = (await encoder.encode([state])).rows
        matching = (encoder.match(state, vectors[state], option_texts(q), salt) for q in questions)
        return [Shortlist.of(found, self.shortlist) for found in await gather_or_cancel(matching)]


def is_shortlisted(question: Question, above: int) -> bool:
    """A score never is, since some of its levels are no scale."""
    return question.kind != "score" and len(question.options) > above


def unknown_language(language: Language | None, known: Languages | None) -> str | None:
    if language is None or language.may_be_in(known):
        return None
    return f"the model does not know the state's language, which seems to be {language.code!r}"


def check_readable(question: Question) -> None:
    if (count := len(question.options)) > MAX_OPTIONS:
        message = f"it has {count} options, and without a shortlist the limit is {MAX_OPTIONS}"
        raise CannotRead(message, question)

"""The prompt of a read on vLLM: chat turns around the state and the questions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from jev_runtime.core.questions import Context, Question
from jev_runtime.engines.chat_questions import unlabelled_block
from jev_runtime.engines.text import TextEncoder
from jev_runtime.engines.vllm.chat_frame import ChatFrame, Turn
from jev_runtime.engines.vllm.pictures import Picture, PictureEncoder

OPEN_THOUGHT, CLOSE_THOUGHT = "<|channel>thought\n", "<channel|>"
EMPTY_THOUGHT = OPEN_THOUGHT + CLOSE_THOUGHT
END_OF_TURN = "<turn|>"
THINK_ALOUD = "Think through what bears on the answers, briefly."
JOINT_REPLY = 'Give each answer on its own line, in order, written as "number: answer".'


class Prompter(ABC):
    """Builds the prompts of one round. The state is tokenized once for all of them."""

    def __init__(
        self, frame: ChatFrame, encoder: TextEncoder, context: Context, pictures: Sequence[Picture]
    ) -> None:
        self.encode = PictureEncoder(encoder, pictures).text
        self._frame, self._encoder = frame, encoder
        self._layout = context.layout
        self._instructions = self.encode(context.instructions.text)
        self._state = self.encode(context.state.text)
        self._thought = None if context.thought is None else encoder.text(context.thought)
        self._gap = encoder.markup("\n\n")

    @abstractmethod
    def prompt(self, blocks: Sequence[list[int]]) -> list[int]:
        """`blocks` are the tokenized paragraphs that put the questions."""

    @abstractmethod
    def thought_prompt(self, questions: Sequence[Question]) -> list[int]: ...

    def _unlabelled(self, questions: Sequence[Question]) -> list[list[int]]:
        """Labels change from read to read. Sorted, so that the caller's order is no matter."""
        return list(map(self.encode, sorted(set(map(unlabelled_block, questions)))))

    def _turns(
        self, blocks: Sequence[list[int]], after_state: Sequence[list[int]] = ()
    ) -> list[Turn]:
        if self._layout == "questions_first":
            system = self._join(self._instructions, *blocks)
            user = self._join(self._state, *after_state)
        else:
            system, user = self._instructions, self._join(self._state, *after_state, *blocks)
        return [("system", system), ("user", user)] if system else [("user", user)]

    def _join(self, *paragraphs: list[int]) -> list[int]:
        joined: list[int] = []
        for paragraph in filter(None, paragraphs):
            joined += self._gap + paragraph if joined else paragraph
        return joined


class GemmaPrompter(Prompter):
    """The reply always begins with one thought, if only an empty one."""

    def prompt(self, blocks: Sequence[list[int]]) -> list[int]:
        opening = self._up_to_the_thought(blocks, thinking=self._thought is not None)
        return opening + (self._thought or []) + self._encoder.markup(CLOSE_THOUGHT)

    def thought_prompt(self, questions: Sequence[Question]) -> list[int]:
        return self._up_to_the_thought(self._unlabelled(questions), thinking=True)

    def _up_to_the_thought(self, blocks: Sequence[list[int]], thinking: bool) -> list[int]:
        # Some templates append the empty thought and some do not.
        turns = self._frame.wrap(self._turns(blocks), thinking, without=EMPTY_THOUGHT)
        return turns + self._encoder.markup(OPEN_THOUGHT)


class PlainPrompter(Prompter):
    """For any chat model: a thought is an ordinary reply, shown to the reads as notes."""

    def prompt(self, blocks: Sequence[list[int]]) -> list[int]:
        notes = [self._encoder.markup("Notes:\n") + self._thought] if self._thought else []
        return self._frame.wrap(self._turns(blocks, notes))

    def thought_prompt(self, questions: Sequence[Question]) -> list[int]:
        blocks = [*self._unlabelled(questions), self._encoder.markup(THINK_ALOUD)]
        return self._frame.wrap(self._turns(blocks))

"""What a request's `model` comes to."""

from msgspec import Struct

from jev_runtime.core.questions import Question
from jev_runtime.settings.application import Pool
from jev_runtime.settings.sections import ReadSettings
from jev_runtime.tasks.definition import Definition
from jev_runtime.tasks.version import Version


class Target(Struct, frozen=True):
    name: str  # as the reply gives it
    pool: Pool
    reads: ReadSettings  # the defaults of the request's fields
    task: Version | None = None

    @property
    def questions(self) -> dict[str, Question]:
        return self.task.definition.asked if self.task else {}


def task_reads(reads: ReadSettings, definition: Definition) -> ReadSettings:
    """Each question is measured alone, so by default none may depend on the others."""
    instructions = (
        reads.instructions if definition.instructions is None else definition.instructions
    )
    fields = {"instructions": instructions, "joint": False, "think": 0, "layout": reads.layout}
    return reads.model_copy(update=fields)

"""What a request's `model` comes to."""

from msgspec import Struct

from jev_runtime.core.questions import Question
from jev_runtime.settings.application import Pool
from jev_runtime.settings.sections import ReadSettings
from jev_runtime.tasks.cache import Loaded
from jev_runtime.tasks.definition import Definition


class Target(Struct, frozen=True):
    name: str  # as the reply gives it
    pool: Pool
    reads: ReadSettings  # the defaults of the request's fields
    task: Loaded | None = None

    @property
    def questions(self) -> dict[str, Question]:
        return self.task.version.definition.asked if self.task else {}

    @property
    def teaches(self) -> bool:
        """Whether its pool is its task's teacher, which a changed config may no longer have."""
        return bool(self.task and self.task.version.definition.teacher == self.pool.served_name)


def task_reads(reads: ReadSettings, definition: Definition) -> ReadSettings:
    """Each question is measured alone, so by default none may depend on the others."""
    instructions = (
        reads.instructions if definition.instructions is None else definition.instructions
    )
    fields = {"instructions": instructions, "joint": False, "think": 0, "layout": reads.layout}
    return reads.model_copy(update=fields)

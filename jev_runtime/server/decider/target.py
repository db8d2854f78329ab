"""What a request's `model` comes to."""

from msgspec import Struct

from jev_runtime.core.questions import Question
from jev_runtime.settings.application import Pool
from jev_runtime.settings.sections import ReadSettings
from jev_runtime.tasks.cache import LoadedVersion


class Target(Struct, frozen=True):
    name: str  # as the reply gives it
    pool: Pool
    reads: ReadSettings  # the defaults of the request's fields
    task: LoadedVersion | None = None

    @property
    def questions(self) -> dict[str, Question]:
        return self.task.definition.asked if self.task else {}

    @property
    def teaches(self) -> bool:
        """Whether its pool is its task's teacher, which a changed config may no longer have."""
        return bool(self.task and self.task.definition.teacher == self.pool.served_name)

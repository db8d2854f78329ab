"""An engine from outside the package, as CONTRIBUTING.md describes one."""

from jev_runtime.core.answers import Usage
from jev_runtime.core.reads import Read, ReadSet, Round
from jev_runtime.engines.contract import Engine, EngineSettings


class LengthEngine(Engine):
    """Says the first option of a long state, and the second of a short one."""

    def __init__(self, long):
        self.long = long

    async def read(self, context, asks):
        first = 0.99 if len(context.state.text) >= self.long else 0.01
        read = Read((first, 1 - first), None)
        return Round(tuple(ReadSet((read,) * len(ask.draws)) for ask in asks), Usage())


class LengthSettings(EngineSettings):
    default_model = "ruler"

    long: int = 10

    @property
    def identity(self):
        return super().identity | {"long": self.long}

    async def start(self, model, reports):
        return LengthEngine(self.long)

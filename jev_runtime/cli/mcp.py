"""`jev-serve mcp`: the service as tools for an agent, by the Model Context Protocol."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import click

from jev_runtime.cli.options import service_options
from jev_runtime.client.async_client import AsyncClient
from jev_runtime.core.errors import JevError

T = TypeVar("T")

ABOUT = (
    "Answers multiple-choice questions about a text, with probabilities. Act on an answer whose "
    "x_certainty.accept is true. Without `accept`, act only if its verdict is `confident`."
)
TASK_FIELDS = ("name", "version", "state", "questions", "max_error", "record")


@click.command()
@service_options
def mcp(url: str, api_key: str | None) -> None:
    """Lets an agent use a running service, with its key's rights. It speaks MCP on stdio."""
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations

    client = AsyncClient(url, api_key)

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        async with client:
            yield

    async def told(work: Awaitable[T]) -> T:
        try:
            return await work
        except JevError as error:
            raise ToolError(str(error)) from None

    server = MCPServer("jev-serve", instructions=ABOUT, lifespan=lifespan, log_level="WARNING")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    async def list_tasks() -> dict[str, Any]:
        """Lists the tasks: sets of questions that the service has learned from labels."""
        return {
            "tasks": [
                {key: dict(task)[key] for key in TASK_FIELDS} for task in await told(client.tasks())
            ]
        }

    @server.tool(annotations=ToolAnnotations(destructive_hint=False))
    async def decide(
        text: str = "",
        fields: dict[str, Any] | None = None,
        task: str | None = None,
        questions: dict[str, Any] | None = None,
        explain: bool = False,
    ) -> dict[str, Any]:
        """Answers a `task`'s questions, or your own, about a `text` or an object of `fields`.

        `questions` go by ids of your choice. Each has `instructions` and a `type`. A `noul` is
        yes/no. A `choice`, or a `set` of tags, has `criteria` that map names to descriptions. A
        `score` has a list of levels there. `explain` adds the words that a learned answer rests on.
        """
        if bool(text) == bool(fields):
            raise ToolError("give either `text` or `fields`")
        return dict(
            await told(client.decide(text or fields, questions, task=task, explain=explain))
        )

    @server.tool()
    async def send_feedback(decision_id: str, labels: dict[str, Any]) -> str:
        """Gives the right answers, by question id, for a decision's `x_decision_id`.

        The task learns from them as from a person's, so send only what is known to be right.
        """
        await told(client.feedback(decision_id, labels))
        return "Stored."

    server.run()

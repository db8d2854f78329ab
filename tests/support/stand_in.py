"""A server on loopback that stands in for someone else's, and notes what it is sent."""

import asyncio
import json
from contextlib import contextmanager
from types import SimpleNamespace

from aiohttp import web

from jev_runtime import background


class StandIn:
    """It gives each of `replies` in turn, and then what `answer` makes of the request."""

    def __init__(self, answer):
        self.answer, self.replies, self.calls = answer, [], []
        self.seconds, self.running, self.most_running = 0, 0, 0

    async def handle(self, request):
        data = await request.read()
        body = json.loads(data) if request.content_type == "application/json" else data
        self.calls.append(SimpleNamespace(path=request.path, headers=request.headers, body=body))
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        await asyncio.sleep(self.seconds)
        self.running -= 1
        reply = self.replies.pop(0) if self.replies else self.answer(body)
        return reply if isinstance(reply, web.Response) else web.json_response(reply)


@contextmanager
def standing_in(answer):
    server = StandIn(answer)

    async def start():
        runner = web.ServerRunner(web.Server(server.handle), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    runner = background.run(start())
    server.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield server
    finally:
        background.run(runner.cleanup())


def jev_reply(body, share=0.98):
    """`share` goes to yes, to the first level, or to the option that is first in the alphabet."""
    answers = {}
    for id_, question in body["questions"].items():
        if question["type"] == "noul":
            answers[id_] = {"type": "noul", "noul": share}
            continue
        criteria = question["criteria"]
        names = list(criteria if question["type"] == "choice" else map(str, range(len(criteria))))
        top, rest = "yes" if "yes" in names else min(names), (1 - share) / (len(names) - 1)
        answers[id_] = {"probabilities": {name: share if name == top else rest for name in names}}
    return {"answers": answers, "usage": {"input_tokens": 100, "output_tokens": 1}}

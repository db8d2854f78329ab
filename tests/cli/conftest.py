import socket
import threading

import pytest
import uvicorn
import yaml
from click.testing import CliRunner

from jev_runtime.cli.main import main
from jev_runtime.client import connection
from jev_runtime.engines.contract import check_fit
from tests.support.scripted import ScriptedBackend, api_client
from tests.support.serving import wait_until

QUESTIONS = {
    "q": {"type": "choice", "instructions": "Pet?", "criteria": {"cat": None, "big_dog": None}}
}


class PetBackend(ScriptedBackend):
    """Says `big_dog` if the state has "dog", as surely as a number at its end says."""

    def __init__(self):
        super().__init__()
        self.states = []
        self.before_read = None

    async def read(self, context, asks):
        state = context.state.text
        if self.before_read:
            await self.before_read(state)
        check_fit(len(state), 500, asks[0].question)
        self.states.append(state)
        sure = float(state.rpartition(" @")[2]) if " @" in state else 0.99
        self.script = lambda *_: (1 - sure, sure) if "dog" in state else (sure, 1 - sure)
        return await super().read(context, asks)


class Desk:
    """A folder with questions in it, and a scripted service on a real port."""

    def __init__(self, folder):
        self.folder = folder
        self.backend = PetBackend()
        self.configure()
        self.socket = socket.create_server(("127.0.0.1", 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        (folder / "q.yaml").write_text(yaml.safe_dump(QUESTIONS, sort_keys=False))

    def configure(self, **settings):
        self.client = api_client(self.backend, **settings)

    async def __call__(self, scope, receive, send):
        await self.client.app(scope, receive, send)

    def arguments(self, command, file, *options):
        return [command, file, "--questions", "q.yaml", "--url", self.url, *options]

    def run(self, command, file, *options, fails=False):
        result = CliRunner().invoke(
            main, self.arguments(command, file, *options), catch_exceptions=False
        )
        assert (result.exit_code != 0) == fails, result.output
        return result


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(connection, "JITTER", (0.01, 0.02))  # retries need not wait here
    desk = Desk(tmp_path)
    server = uvicorn.Server(
        uvicorn.Config(desk, log_level="error", lifespan="off", interface="asgi3")
    )
    thread = threading.Thread(target=server.run, args=([desk.socket],))
    thread.start()
    wait_until(lambda: server.started, 30)
    yield desk
    server.should_exit = server.force_exit = True
    thread.join()

"""PostgreSQL as it is deployed: behind a pooler, over TLS, and with nodes that get lost."""

import asyncio
import threading

import pytest
import sqlalchemy as sa

from jev_runtime.core.errors import Unavailable
from jev_runtime.learning.examples import Example
from jev_runtime.settings.sections import LimitSettings
from jev_runtime.tasks.store import database
from jev_runtime.tasks.store.database import Database
from jev_runtime.tasks.store.store import Store
from tests.tasks.store.test_store import NAME, PLAIN, STORED

pytestmark = pytest.mark.system

LOCK = sa.text("SELECT 1 FROM tasks FOR UPDATE")


@pytest.fixture(scope="module")
def pooler(postgresql):
    with postgresql.behind_pgbouncer() as found:
        yield found


@pytest.fixture
def store(postgresql, pooler, monkeypatch):
    port, certificate = pooler
    monkeypatch.setenv("PGSSLROOTCERT", str(certificate))  # as the pods have it
    url = sa.make_url(postgresql.new_database()).set(port=port, query={"sslmode": "verify-full"})
    store = Store(str(url), LimitSettings())
    asyncio.run(store.add_version(NAME, STORED, PLAIN))
    store.url = url
    yield store
    store.database.close()


def test_many_callers_share_a_poolers_two_sessions(store):
    async def add(number):
        await store.add_examples(NAME, [Example(str(number), f'"{number}"', {"q": "a"})])

    async def together():
        await asyncio.gather(*map(add, range(60)))
        count = sa.text("SELECT count(*) FROM examples")
        return await store.database.run(lambda c: c.scalar(count), write=False)

    assert asyncio.run(together()) == 60


def test_a_server_that_cannot_be_verified_is_refused(store, monkeypatch):
    monkeypatch.setenv("PGSSLROOTCERT", "/etc/ssl/certs/ca-certificates.crt")
    with pytest.raises(Unavailable, match="certificate verify failed"):
        Database(str(store.url)).open()


@pytest.mark.parametrize("ends_first", ["the silent transaction", "the wait"])
def test_a_client_that_vanishes_with_a_lock_holds_nobody_for_long(store, monkeypatch, ends_first):
    """To the server, a lost node is an open connection that says nothing."""
    is_freed = ends_first == "the silent transaction"
    monkeypatch.setattr(database, "IDLE_S", 1 if is_freed else 60)
    monkeypatch.setattr(database, "WAIT_S", 20 if is_freed else 1)
    locked, gone = threading.Event(), threading.Event()

    def vanish(connection):
        connection.execute(LOCK)
        locked.set()
        gone.wait(60)

    async def others():
        run = store.database.run
        lost = asyncio.create_task(run(vanish, write=True))
        await asyncio.to_thread(locked.wait, 30)
        waiting = (run(lambda c: c.scalar(LOCK), write=True) for _ in range(database.THREADS - 1))
        found = await asyncio.gather(*waiting, return_exceptions=True)
        assert await run(lambda c: c.scalar(sa.text("SELECT 2")), write=False) == 2
        gone.set()
        await asyncio.gather(lost, return_exceptions=True)
        return found

    assert all(
        found == 1 if is_freed else isinstance(found, Unavailable)
        for found in asyncio.run(others())
    )

"""Connects to the database, migrates it, and runs transactions off the event loop."""

import asyncio
import logging
import math
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import alembic.command
import alembic.config
import alembic.migration
import alembic.script
from sqlalchemy import URL, Connection, create_engine, event, exc, make_url, text

from jev_runtime.core.errors import BadSettings, Unavailable

T = TypeVar("T")

THREADS = 4
WAIT_S = 20  # for a lock, or for a database that has gone silent
# PostgreSQL ends a transaction whose client has said nothing for this long. It is under WAIT_S,
# so those who wait for a lost node's locks get them.
IDLE_S = 15
LONGEST_S = 600  # of one statement, and of any wait during a migration
DOWN_S = 30  # that it counts as down after a failure, which may itself take WAIT_S to show
LEAST_FREE = 1 << 20  # bytes on SQLite's disk
MIGRATION_LOCK = 0x6A6576
logger = logging.getLogger(__name__)


class Database:
    """Connects at its first use, so that a replica can start while the database is down."""

    def __init__(self, url: str) -> None:
        self._url = _parse(url)
        self.is_local = self._url.get_backend_name() == "sqlite"
        self._failed_at = -math.inf
        # Its own threads, which a silent database cannot take from other work.
        self._threads = ThreadPoolExecutor(THREADS, "store")
        self._migrating, self._migrated = threading.Lock(), False
        remote = {
            "connect_timeout": 3,
            "tcp_user_timeout": WAIT_S * 1000,
            "keepalives_idle": 5,  # or a call would wait two hours for a server that is lost
            "keepalives_interval": 5,
            "prepare_threshold": None,  # behind a pooler, each transaction has another session
        }
        self._engine = create_engine(
            self._url,
            pool_pre_ping=not self.is_local,
            hide_parameters=True,  # callers' text stays out of the logs
            connect_args={"timeout": WAIT_S} if self.is_local else remote,
        )
        if self.is_local:
            event.listen(self._engine, "connect", _set_up_sqlite)

    @property
    def is_up(self) -> bool:
        """A read that works does not show that, since a full disk fails only writes."""
        with suppress(OSError):
            if self.is_local and shutil.disk_usage(self._url.database or "").free < LEAST_FREE:
                return False
        return time.monotonic() - self._failed_at > DOWN_S

    def open(self) -> None:
        """Blocks. Raises `BadSettings` for a schema that is newer than this release."""
        with self._migrating, self._our_errors():
            if self._migrated:
                return
            if self.is_local:
                _make_folder(Path(self._url.database or "").parent)
            with self._transaction(write=True) as connection:
                upgraded = _migrate(connection)
            if self.is_local:
                # So that reading never waits for writing. Whoever gets there first sets it.
                with self._engine.connect() as connection, suppress(exc.OperationalError):
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                    if upgraded:  # earlier releases left deleted text in the file's free space
                        connection.exec_driver_sql("VACUUM")
            self._migrated = True

    def inspect(self) -> None:
        """Raises as `open` would, but creates and migrates nothing."""
        path = Path(self._url.database or "")
        with self._our_errors():
            if self.is_local:
                nearest = next(place for place in (path, *path.parents) if place.exists())
                if not os.access(nearest, os.W_OK) or nearest.is_dir() == (nearest == path):
                    raise OSError(f"cannot write it, because of {nearest}")
            if not self.is_local or path.exists():
                with self._transaction(write=False) as connection:
                    _is_current(connection)

    async def run(self, work: Callable[[Connection], T], write: bool) -> T:
        def in_thread() -> T:
            try:
                self.open()
            except BadSettings as error:
                raise Unavailable(str(error)) from None
            with self._our_errors(), self._transaction(write) as connection:
                return work(connection)

        try:
            async with asyncio.timeout(WAIT_S + 5):
                result = await asyncio.wrap_future(self._threads.submit(in_thread))
        except (Unavailable, TimeoutError) as error:
            if time.monotonic() - self._failed_at > DOWN_S:
                logger.error("The store has failed: %s", str(error) or "it does not answer")
            self._failed_at = time.monotonic()
            raise Unavailable("the store is not available") from None
        return result

    async def purge(self) -> None:
        """Empties SQLite's log, which would otherwise keep text that has just been deleted."""

        def checkpoint() -> None:
            with self._our_errors(), self._engine.connect() as connection:
                if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    raise Unavailable("it is deleted, but the store's log is busy and still has it")

        if self.is_local:
            await asyncio.wrap_future(self._threads.submit(checkpoint))

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._engine.dispose()

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            if self.is_local:  # a read that turns into a write would fail in place of waiting
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            else:
                _set_timeouts(connection, WAIT_S, IDLE_S)
            yield connection

    @contextmanager
    def _our_errors(self) -> Iterator[None]:
        try:
            yield
        except exc.IntegrityError:
            raise
        except (exc.DBAPIError, OSError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise Unavailable(f"args.store: {self._url.set(query={})}: {cause}") from None


def _parse(text: str) -> URL:
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        url = URL.create("unknown")
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername in ("sqlite", "sqlite+pysqlite") and url.database not in (
        None,
        "",
        ":memory:",
    ):
        return url.set(database=str(Path(url.database or "").absolute()))
    raise BadSettings(
        "args.store: write sqlite:///FILE or postgresql://USER:PASSWORD@HOST/DATABASE"
    )


def _set_up_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # we begin transactions ourselves
    for pragma in ("foreign_keys=ON", "synchronous=FULL", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _set_timeouts(connection: Connection, lock_s: float, idle_s: float) -> None:
    """For this transaction alone, since a pooler refuses or shares a session's settings."""
    seconds = {
        "lock_timeout": lock_s,
        "idle_in_transaction_session_timeout": idle_s,
        "statement_timeout": LONGEST_S,
        "tcp_user_timeout": idle_s,
    }
    calls = (f"set_config('{name}', '{value}s', true)" for name, value in seconds.items())
    connection.exec_driver_sql(f"SELECT {', '.join(calls)}")


def _make_folder(folder: Path) -> None:
    with suppress(FileExistsError):
        folder.mkdir(0o700, parents=True)
        (folder / ".gitignore").write_text("*\n")  # examples must not be committed by accident


def _migrate(connection: Connection) -> bool:
    """Under a lock, so that of two replicas that start at once, the second finds it done."""
    if connection.dialect.name == "postgresql" and not _is_current(connection):
        _set_timeouts(connection, LONGEST_S, LONGEST_S)
        connection.execute(text(f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"))
    if due := not _is_current(connection):
        alembic.command.upgrade(_alembic(connection), "head")
    return due


def _is_current(connection: Connection) -> bool:
    scripts = alembic.script.ScriptDirectory.from_config(_alembic(connection))
    known = [script.revision for script in scripts.walk_revisions()]
    found = alembic.migration.MigrationContext.configure(connection).get_current_revision()
    if found is not None and found not in known:
        raise BadSettings(
            f"args.store: its schema is version {found}, and this release knows up to {known[0]}; "
            "upgrade jev-serve"
        )
    return found == known[0]


def _alembic(connection: Connection) -> alembic.config.Config:
    config = alembic.config.Config(attributes={"connection": connection})
    config.set_main_option("script_location", f"{__package__}:migrations")
    return config

"""A real PostgreSQL server of the tests' own."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from glob import glob
from pathlib import Path

from tests.support.serving import free_port


class PostgreSQL:
    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        found = [*sorted(glob("/usr/lib/postgresql/*/bin/pg_ctl")), shutil.which("pg_ctl")]
        assert any(found), (
            "these tests need PostgreSQL; on Debian or Ubuntu: apt-get install postgresql"
        )
        self._programs = Path(next(filter(None, found))).parent
        self._user = "nobody" if os.geteuid() == 0 else None  # it will not run as root
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "-D", "data", "-U", "jev", "-A", "trust", "-E", "UTF8", "--no-sync")

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k {self._folder}"
        self._run("pg_ctl", "start", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def new_database(self):
        name = f"d{uuid.uuid4().hex}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self._port), "-U", "jev", name)
        return f"postgresql://jev@127.0.0.1:{self._port}/{name}"

    def _run(self, program, *arguments):
        subprocess.run(
            [self._programs / program, *arguments], cwd=self._folder, user=self._user, check=True
        )


@contextmanager
def postgresql_running():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        server = PostgreSQL(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()

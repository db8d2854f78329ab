"""A real PostgreSQL server of the tests' own."""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from glob import glob
from pathlib import Path

from tests.support.serving import free_port, wait_until

PGBOUNCER = """
[databases]
* = host=127.0.0.1 port={server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
client_tls_sslmode = require
client_tls_key_file = key.pem
client_tls_cert_file = ca.crt
"""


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

    @contextmanager
    def behind_pgbouncer(self):
        """Gives the port of a transaction pooler that insists on TLS, and its root certificate."""
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "this test needs PgBouncer; on Debian or Ubuntu: apt-get install pgbouncer"
        folder, port = Path(self._folder), free_port()
        as_its_user = {"cwd": folder, "user": self._user, "stderr": subprocess.DEVNULL}
        certify = (
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.crt -subj /CN=jev"
        )
        subprocess.run(
            [*certify.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True, **as_its_user
        )
        (folder / "users.txt").write_text('"jev" ""\n')
        (folder / "pgbouncer.ini").write_text(PGBOUNCER.format(port=port, server=self._port))

        def is_listening():
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        with subprocess.Popen([program, "pgbouncer.ini"], **as_its_user) as process:
            try:
                wait_until(is_listening, 30)
                yield port, folder / "ca.crt"
            finally:
                process.kill()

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

"""A real PostgreSQL on loopback, with its data in a temporary folder."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from support.ports import free_port, wait_until

# PostgreSQL refuses to run as root.
AS_USER = {"user": "nobody", "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}


def _program(name):
    """Debian keeps the server's programs off PATH."""
    return shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))


class Postgres:
    def __init__(self, folder, durable):
        self._folder, self._port, self._names, self._durable = folder, free_port(), itertools.count(), durable
        command = [_program("initdb"), "-D", "data", "-U", "ledger", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True, **AS_USER)

    def _url(self, name):
        return f"postgresql://ledger@127.0.0.1:{self._port}/{name}"

    def _answers(self):
        assert self._process.poll() is None, "postgres ended"
        try:
            psycopg.connect(self._url("postgres")).close()
        except psycopg.OperationalError:
            return False
        return True

    def start(self):
        command = [_program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(self._port), "-k", ""]
        command += [] if self._durable else ["-F"]
        self._process = subprocess.Popen(command, cwd=self._folder, stderr=subprocess.DEVNULL, **AS_USER)
        wait_until(self._answers, "postgres")

    def stop(self):
        self._process.send_signal(signal.SIGINT)  # its fast shutdown, which doesn't wait for clients
        self._process.wait()

    def new_database(self):
        """The URL of an empty one."""
        name = f"test_{next(self._names)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)


@contextmanager
def postgres(durable=False):
    with tempfile.TemporaryDirectory() as folder:
        if AS_USER:
            shutil.chown(folder, AS_USER["user"])
        server = Postgres(folder, durable)
        try:
            server.start()
            yield server
        finally:
            server.stop()

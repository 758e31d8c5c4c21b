"""A real PostgreSQL on loopback."""

import os
import pwd
import secrets
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import asyncpg
import pytest

from kopfstand.controlplane.binaries import fetched
from kopfstand.controlplane.processes import free_ports


@pytest.fixture(scope="session")
def programs():
    with pytest.MonkeyPatch.context() as patch:
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root, and nobody else can read root's own cache.
            patch.setenv("XDG_CACHE_HOME", "/var/cache")
        return fetched("postgresql-18", ["postgresql 18.*"])


@pytest.fixture(scope="session")
def dsn(programs):
    with tempfile.TemporaryDirectory(prefix="kopfstand-postgres-") as name:
        folder, password, port = Path(name), secrets.token_hex(), free_ports(1)[0]
        (folder / "password").write_text(password)
        account = {"cwd": folder, "env": {"TZ": "GMT"}}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            account |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        options = [
            "--username=admin",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-sync",
        ]
        subprocess.run([programs / "initdb", *options, "data"], check=True, timeout=120, **account)
        command = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with subprocess.Popen(command, **account) as server:
            try:
                deadline = time.monotonic() + 60
                while subprocess.run(
                    [programs / "pg_isready", "-qh", "127.0.0.1", "-p", str(port)], timeout=30
                ).returncode:
                    assert server.poll() is None and time.monotonic() < deadline, "PostgreSQL did not start"
                    time.sleep(0.1)
                yield f"postgresql://admin:{password}@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGQUIT)


@pytest.fixture
async def admin(dsn, monkeypatch):
    """An administrator's connection, to the server that the operator will use."""
    monkeypatch.setenv("POSTGRES_DSN", dsn)
    connection = await asyncpg.connect(dsn)
    yield connection
    await connection.close()

"""A PostgreSQL of our own in a temporary folder, with TLS and a password, on a free loopback port.

    postgres.py COMMAND...

runs the command with FAIRWEAVE_TEST_DATABASE naming one. Other scripts use `with Postgres() as db`.
"""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal, Self

# It refuses to run as root.
OWNER = "postgres" if os.geteuid() == 0 else None

# The last three are defaults that a session must not inherit.
SETTINGS = """
listen_addresses = '127.0.0.1'
unix_socket_directories = '{folder}'
port = {port}
max_connections = 300
ssl = on
ssl_cert_file = '{folder}/server.pem'
ssl_key_file = '{folder}/server.key'
ssl_ca_file = '{folder}/ca.pem'
synchronous_commit = off
default_transaction_isolation = serializable
wal_writer_delay = 10s
"""
ACCESS = """
local all postgres trust
local all all scram-sha-256
hostssl all certified 127.0.0.1/32 cert
hostssl all all 127.0.0.1/32 scram-sha-256
"""


def programs() -> Path:
    """The folder of the server's programs, which Debian keeps off the path."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    found = shutil.which("initdb") or (debian and debian[-1])
    assert found, "PostgreSQL is not installed"
    return Path(found).resolve().parent


class Postgres:
    """`url` is for a role that owns its database and has no other rights."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="fairweave-postgres-"))
        self.data, self.password = self.folder / "data", secrets.token_hex(12)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port: int = free.getsockname()[1]
        self.url = (
            f"postgres://fairweave:{self.password}@127.0.0.1:{self.port}/fairweave"
            f"?sslmode=verify-full&sslrootcert={self.folder}/ca.pem"
        )

    def __enter__(self) -> Self:
        try:
            self.found()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if (self.data / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def found(self) -> None:
        if OWNER:
            shutil.chown(self.folder, OWNER)
        self.certify("ca")
        self.certify("stranger")
        signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
        self.certify("server", f"{signed} -addext subjectAltName=IP:127.0.0.1")
        self.certify("certified", signed)
        self.run(programs() / "initdb", "--no-sync", "-E", "UTF8", "-U", "postgres", self.data)
        with (self.data / "postgresql.conf").open("a") as settings:
            settings.write(SETTINGS.format(folder=self.folder, port=self.port))
        (self.data / "pg_hba.conf").write_text(ACCESS)
        self.start()
        for statement in (
            f"CREATE ROLE fairweave LOGIN PASSWORD '{self.password}'",
            "CREATE ROLE certified LOGIN IN ROLE fairweave",
            "CREATE DATABASE fairweave OWNER fairweave",
        ):
            self.sql(statement, "postgres")

    def certify(self, name: str, options: str = "") -> None:
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        self.run(*f"openssl req -x509 {key} -out {name}.pem -subj /CN={name} {options}".split())

    def start(self) -> None:
        """Returns once it takes connections."""
        self.run(programs() / "pg_ctl", "start", "-D", self.data, "-l", self.folder / "log")

    def stop(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        """After `immediate` it must recover as from a crash."""
        self.run(programs() / "pg_ctl", "stop", "-D", self.data, "-m", mode)

    def restart(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        self.stop(mode)
        self.start()

    def sql(self, statement: str, database: str = "fairweave") -> str:
        """Runs it as the superuser, and gives its rows."""
        place = f"host={self.folder} port={self.port} user=postgres dbname={database}"
        options = "options='-c default_transaction_isolation=read\\\\ committed'"
        return self.run(programs() / "psql", "-XAtq", "-c", statement, f"{place} {options}").strip()

    def run(self, *command: str | Path) -> str:
        done = subprocess.run(
            command, cwd=self.folder, user=OWNER, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, (command, done.stdout, done.stderr)
        return done.stdout


def main(command: list[str]) -> int:
    with Postgres() as database:
        named = {"FAIRWEAVE_TEST_DATABASE": database.url}
        return subprocess.run(command, env=os.environ | named, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

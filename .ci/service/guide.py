"""Runs the commands of docs/federation-guide.md as typed, on a PostgreSQL of our own."""

import os
import re
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness import PROGRAM
from postgres import Postgres

PAGE = Path(__file__).parents[2] / "docs/federation-guide.md"


def main(database: Postgres, folder: Path) -> None:
    page, script, expected = PAGE.read_text(), "fairweave example\n", []
    for kind, body in re.findall(r"^```(.+)\n((?s:.*?))^```$", page, re.MULTILINE):
        if kind == "sh skip":
            script += re.sub(r"(export FAIRWEAVE_DATABASE=).*", rf"\1'{database.url}'", body)
        elif kind == "text":
            expected += body.splitlines()
        else:
            script += f"cat >{kind.split()[1]} <<'END'\n{body}END\n"
    # No other server may get the guide's calls.
    with ExitStack() as ports:
        for port in set(re.findall(r"127\.0\.0\.1:(\d+)", page)):
            ports.enter_context(socket.create_server(("127.0.0.1", int(port))))
    path = {"PATH": f"{Path(PROGRAM).parent}:{os.environ['PATH']}"}
    with (folder / "log").open("w") as log:
        shell = subprocess.Popen(
            ["sh", "-euc", script], cwd=folder, env=path, stdout=log, stderr=log, process_group=0
        )
    try:
        status = shell.wait(120)
    finally:
        os.killpg(shell.pid, signal.SIGKILL)
    printed = (folder / "log").read_text()
    assert status == 0 and expected and all(line in printed for line in expected), printed
    print("the guide works as typed")


if __name__ == "__main__":
    with Postgres() as postgres, tempfile.TemporaryDirectory() as scratch:
        main(postgres, Path(scratch))

"""A `fairweave serve` or `fairweave router` of our own, on a free loopback port."""

import http.client
import json
import os
import resource
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
PROGRAM = str(Path(os.environ.get("FAIRWEAVE", "target/release/fairweave")).resolve())

# No check may reach a database that it did not start.
os.environ.pop("FAIRWEAVE_DATABASE", None)


class Server:
    def __init__(self, folder: Path, *options: str, command: str = "serve") -> None:
        self.folder, self.options, self.command = folder, options, command
        self.log = folder / "log"
        self.url, self.port, self.token = "", 0, ""
        self.timeout = 60.0

    def spawn(self, port: int = 0, file_limit: int | None = None) -> None:
        """`file_limit` is the size in bytes past which the disk refuses to grow a file."""

        def limit() -> None:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit or 0,) * 2)

        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [PROGRAM, self.command, "--listen", f"127.0.0.1:{port}", *self.options],
                cwd=self.folder,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                preexec_fn=limit if file_limit else None,
            )

    def start(self, port: int = 0, file_limit: int | None = None) -> None:
        self.listen(port, file_limit)
        self.read_token()

    def listen(self, port: int = 0, file_limit: int | None = None) -> None:
        """With a database it may still be a standby after this, and have no token."""
        self.spawn(port, file_limit)
        assert self.process.stdout
        line = self.process.stdout.readline()
        assert line.startswith("Listening on "), self.log.read_text()[-2000:]
        self.url = line.split()[-1]
        self.port = int(self.url.rsplit(":", 1)[1])

    def read_token(self) -> None:
        self.token = (self.folder / "fairweave-data/operator-token").read_text().strip()

    def serves(self) -> bool:
        """Whether it is up, and no standby."""
        try:
            return self.send("GET /health")[0] == 200
        except (OSError, http.client.HTTPException):
            return False

    def kill(self) -> None:
        self.port = 0
        self.process.kill()
        self.process.communicate()

    def begin(self, line: str, body: object = None, token: str = "") -> http.client.HTTPConnection:
        """Sends a call, and leaves the reply to `finish`."""
        port = self.port
        if not port:
            raise ConnectionError("the server is down")
        method, path = line.split()
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=self.timeout)
        headers = {"Authorization": f"Bearer {token or self.token}"}
        # A body that the route never reads can reset the connection in the middle of its reply.
        data = None if body is None else json.dumps(body).encode()
        try:
            connection.request(method, path, data, headers)
        except OSError:
            connection.close()
            raise
        return connection

    def send(self, line: str, body: object = None, token: str = "") -> tuple[int, Any]:
        """`line` is a method and a path. The default token is the operator's."""
        return finish(self.begin(line, body, token))

    def ok(self, line: str, body: object = None, token: str = "") -> Any:
        status, reply = self.send(line, body, token)
        assert status < 300, (line, status, reply)
        return reply


class Servers:
    """Several that stand for one service. Calls go to one of them until it fails, then the next."""

    def __init__(self, *servers: Server) -> None:
        self.all, self.turn = servers, 0

    def ok(self, line: str, body: object = None) -> Any:
        turn = self.turn
        try:
            status, reply = self.all[turn % len(self.all)].send(line, body)
            if status == 503:
                raise ConnectionError(reply)
        except (OSError, http.client.HTTPException):
            self.turn = max(self.turn, turn + 1)
            raise
        assert status < 300, (line, status, reply)
        return reply

    def leader(self) -> Server:
        """Waits for one."""
        return wait_for(lambda: next(filter(Server.serves, self.all), None), "a leader")


def finish(connection: http.client.HTTPConnection) -> tuple[int, Any]:
    with closing(connection):
        reply = connection.getresponse()
        data = reply.read()
        is_json = reply.headers.get_content_type() == "application/json"
        return reply.status, json.loads(data) if is_json else data.decode() or None


def wait_for(look: Callable[[], T | None], what: str, seconds: float = 60) -> T:
    """The first true value that `look` gives."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)
    return found

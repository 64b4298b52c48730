"""A `fairweave serve` of our own, on a free loopback port."""

import http.client
import json
import os
import resource
import signal
import subprocess
from pathlib import Path
from typing import Any

PROGRAM = str(Path(os.environ.get("FAIRWEAVE", "target/release/fairweave")).resolve())


class Server:
    def __init__(self, folder: Path, *options: str) -> None:
        self.folder, self.options = folder, options
        self.log = folder / "log"
        self.url, self.port = "", 0

    def spawn(self, port: int = 0, file_limit: int | None = None) -> None:
        """`file_limit` is the size in bytes past which the disk refuses to grow a file."""

        def limit() -> None:
            signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
            resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit or 0,) * 2)

        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [PROGRAM, "serve", "--listen", f"127.0.0.1:{port}", *self.options],
                cwd=self.folder,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                preexec_fn=limit if file_limit else None,
            )

    def start(self, port: int = 0, file_limit: int | None = None) -> None:
        self.spawn(port, file_limit)
        assert self.process.stdout
        line = self.process.stdout.readline()
        assert line.startswith("Listening on "), self.log.read_text()[-2000:]
        self.token = (self.folder / "fairweave-data/operator-token").read_text().strip()
        self.url = line.split()[-1]
        self.port = int(self.url.rsplit(":", 1)[1])

    def kill(self) -> None:
        self.port = 0
        self.process.kill()
        self.process.communicate()

    def send(self, line: str, body: object = None, token: str = "") -> tuple[int, Any]:
        """`line` is a method and a path. The default token is the operator's."""
        port = self.port
        if not port:
            raise ConnectionError("the server is down")
        method, path = line.split()
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        try:
            headers = {"Authorization": f"Bearer {token or self.token}"}
            connection.request(method, path, json.dumps(body).encode(), headers)
            reply = connection.getresponse()
            return reply.status, json.loads(reply.read() or "null")
        finally:
            connection.close()

    def ok(self, line: str, body: object = None, token: str = "") -> Any:
        status, reply = self.send(line, body, token)
        assert status < 300, (line, status, reply)
        return reply

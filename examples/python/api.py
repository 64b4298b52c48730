"""Calls to a fairweave service. Every call is safe to repeat, so one that fails is sent again."""

import http.client
import json
import os
import time
from typing import Any
from urllib.parse import urlsplit

Json = dict[str, Any]


class RefusedError(Exception):
    """The service understood a call and refused it, so a repeat would not help."""

    def __init__(self, problem: Json) -> None:
        super().__init__(problem["message"])
        self.kind: str = problem["error"]


class Api:
    """One connection. The token comes from FAIRWEAVE_TOKEN."""

    def __init__(self, url: str, patience: float = 300) -> None:
        parts = urlsplit(url)
        kind = http.client.HTTPConnection if parts.scheme == "http" else http.client.HTTPSConnection
        self.connection = kind(parts.netloc, timeout=60)
        self.prefix = parts.path.rstrip("/")
        self.headers = {"Authorization": f"Bearer {os.environ['FAIRWEAVE_TOKEN']}"}
        self.patience = patience

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """Returns the reply, after retrying for as long as `patience` allows."""
        deadline = time.monotonic() + self.patience
        text = None if body is None else json.dumps(body).encode()
        while True:
            try:
                self.connection.request(method, self.prefix + path, text, self.headers)
                reply = self.connection.getresponse()
                data = reply.read()
                if reply.status < 300:
                    return dict(json.loads(data or "{}"))
                if reply.status < 500 and reply.status not in (408, 429):
                    raise RefusedError(json.loads(data))
                failure = f"status {reply.status}"
            except (OSError, http.client.HTTPException) as error:
                failure = str(error)
            self.connection.close()
            if time.monotonic() > deadline:
                raise TimeoutError(f"{method} {path}: {failure}")
            time.sleep(0.5)

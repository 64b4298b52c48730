"""Calls to a fairweave service. Every call is safe to repeat, so one that fails is sent again."""

import http.client
import json
import os
import ssl
import sys
import time
from typing import Any
from urllib.parse import urlsplit

Json = dict[str, Any]
SERVER = os.environ.get("FAIRWEAVE_SERVER", "http://127.0.0.1:8088")


class RefusedError(Exception):
    """The service understood a call and refused it, so a repeat would not help."""

    def __init__(self, problem: Json) -> None:
        super().__init__(problem["message"])
        self.kind: str = problem["error"]


class Api:
    """One connection. The token is in FAIRWEAVE_TOKEN, and a private authority in SSL_CERT_FILE."""

    def __init__(self, url: str, patience: float = 300) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            sys.exit(f"{url!r} is not a URL such as http://127.0.0.1:8088")
        if not os.environ.get("FAIRWEAVE_TOKEN"):
            sys.exit("set FAIRWEAVE_TOKEN to what `fairweave token` prints")
        kind = http.client.HTTPConnection if parts.scheme == "http" else http.client.HTTPSConnection
        self.connection = kind(parts.netloc, timeout=60)
        self.prefix = parts.path.rstrip("/")
        self.headers = {"Authorization": f"Bearer {os.environ['FAIRWEAVE_TOKEN']}"}
        self.patience = patience

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """Returns the reply, after retrying for as long as `patience` allows."""
        deadline = time.monotonic() + self.patience
        text = None if body is None else json.dumps(body).encode()
        told = None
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
            except ssl.SSLCertVerificationError as error:
                sys.exit(f"{error.verify_message}; set SSL_CERT_FILE to the certificate to trust")
            except (OSError, http.client.HTTPException) as error:
                failure = str(error)
            self.connection.close()
            if time.monotonic() > deadline:
                raise TimeoutError(f"{method} {path}: {failure}")
            if failure != told:
                print(f"{method} {path}: {failure}; trying again", file=sys.stderr)
                told = failure
            time.sleep(0.5)

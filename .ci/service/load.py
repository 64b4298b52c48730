"""Clients, workers and an operator that notice whatever a service loses or grants twice.

Each client keeps its own books, repeats only the calls that got no reply, and compares its books
with the service's after every restart.
"""

import http.client
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

SLOTS = 12
NODES = ["w0", "w1", "w2"]
CONFIG = "[queues.a]\n[queues.b]"


class Target(Protocol):
    def ok(self, line: str, body: object = None) -> Any:
        """The reply. It raises `OSError` or `HTTPException` if the call should be repeated."""


class Run:
    """What all clients share."""

    def __init__(self, server: Target) -> None:
        self.server = server
        self.restarts = 0
        self.clients_done, self.workers_done = threading.Event(), threading.Event()
        self.lock = threading.Lock()
        self.seen: set[tuple[str, object]] = set()
        self.counts: Counter[str] = Counter()
        # Containers that their apps have given up, or begun to.
        self.given_up: set[str] = set()
        self.owners: dict[str, int] = {}
        self.finishing: set[int] = set()
        # Whether a sub-cluster may be fenced, which ends containers that nobody gave up.
        self.fencing = False

    def call(self, line: str, body: object = None) -> Any:
        for _ in range(6000):
            try:
                reply = self.server.ok(line, body)
            except (OSError, http.client.HTTPException):
                time.sleep(0.01)
            else:
                self.count("acknowledged calls")
                return reply
        raise TimeoutError(line)

    def count(self, what: str) -> None:
        with self.lock:
            self.counts[what] += 1

    def once(self, what: str, name: object) -> None:
        with self.lock:
            assert (what, name) not in self.seen, f"twice among the {what}: {name}"
            self.seen.add((what, name))
        self.count(what)


class App:
    def __init__(self, run: Run, key: str, queue: str = "") -> None:
        self.run, self.submission = run, {"key": key, "queue": queue or random.choice("ab")}
        self.id = run.call("POST /v1/apps", self.submission)["app"]
        run.once("apps", self.id)
        self.events: list[dict[str, Any]] = []
        self.after = 0
        self.totals: Counter[int] = Counter()
        self.granted: Counter[int] = Counter()
        self.held: set[str] = set()

    def allocate(self, **changes: object) -> None:
        part = {"app": self.id, "after": self.after, **changes}
        reply = self.run.call("POST /v1/allocate", {"apps": [part], "wait_ms": 20})
        assert all("problem" not in news for news in reply["apps"]), reply
        events = [event for news in reply["apps"] for event in news["events"]]
        unconfirmed = self.events[self.after :]
        assert events[: len(unconfirmed)] == unconfirmed, "an event was lost or changed"
        for event in events[len(unconfirmed) :]:
            self.events.append(event)
            assert event["number"] == len(self.events), "the events have a gap"
            if event["kind"] == "granted":
                self.run.once("grants", event["container"])
                self.held.add(event["container"])
                self.granted[event["ask"]] += 1
                assert self.granted[event["ask"]] <= self.totals[event["ask"]], "granted too many"
            elif event["kind"] == "ended":
                if event["cause"] == "node-lost" and self.run.fencing:
                    self.run.given_up.add(event["container"])
                    self.run.count("fenced containers")
                assert event["container"] in self.run.given_up, f"it should still run: {event}"
                self.held.discard(event["container"])

    def step(self) -> None:
        ask = random.randrange(3)
        self.totals[ask] += random.randrange(6)
        release = [container for container in self.held if random.random() < 0.4]
        self.run.given_up.update(release)
        self.held.difference_update(release)
        self.after = random.randint(self.after, len(self.events))
        asks = [{"id": ask, "total": self.totals[ask], "resources": {"slots": 1}}]
        self.allocate(asks=asks, release=release)

    def audit(self) -> None:
        assert self.run.call("POST /v1/apps", self.submission)["app"] == self.id, "a key was lost"
        self.allocate()
        while True:
            books = self.run.call(f"GET /v1/apps/{self.id}/containers")
            if books["last_event"] == len(self.events):
                break
            assert books["last_event"] > len(self.events), "an event was lost"
            self.allocate()
        assert {row["container"] for row in books["containers"] if not row["stopping"]} == self.held
        assert Counter({ask["id"]: ask["total"] for ask in books["asks"]}) == self.totals
        assert Counter({ask["id"]: ask["granted"] for ask in books["asks"]}) == self.granted
        self.run.count("audits")


def client(run: Run, name: str) -> None:
    audited, number, last = run.restarts, 0, None
    while not run.clients_done.is_set():
        number += 1
        app = App(run, f"{name}-{number}")
        for _ in range(random.randrange(60)):
            if audited != run.restarts:
                audited = run.restarts
                app.audit()
                assert not last or run.call(f"GET /v1/apps/{last}")["end"] == "done"
            app.step()
        run.finishing.add(app.id)
        run.call(f"POST /v1/apps/{app.id}/finish")
        last = app.id


def worker(run: Run, name: str, **more: str) -> None:
    run.call(f"PUT /v1/nodes/{name}", {"resources": {"slots": SLOTS}, "instance": "only", **more})
    running: set[str] = set()
    exited: set[str] = set()
    while not run.workers_done.is_set():
        done = {container for container in running if random.random() < 0.05}
        run.given_up.update(done)
        running -= done
        report = {"running": list(running), "exited": list(exited | done), "wait_ms": 20}
        orders = run.call(f"POST /v1/nodes/{name}/heartbeat", report)
        exited = set(orders["stop"])
        for container in exited & running:
            wanted = container in run.given_up or run.owners[container] in run.finishing
            assert wanted or run.fencing, f"{container} was stopped for no reason"
        running -= exited
        for launch in orders["launch"]:
            run.once("launches", launch["container"])
            run.owners[launch["container"]] = launch["app"]
            running.add(launch["container"])
        assert len(running) <= SLOTS, f"{name} is overcommitted"


def operator(run: Run) -> None:
    """Its bulky node makes the store take snapshots, so that kills meet those too."""
    step = 0
    while not run.clients_done.is_set():
        step += 1
        config = f"[queues.a]\n[queues.b]\n[queues.mark{step}]"
        bulk = {f"{step}-{at}": "x" * 4000 for at in range(200)}
        node = {"resources": {"slots": SLOTS}, "worker": False, "attributes": bulk}
        run.call("PUT /v1/config", {"files": {"c.toml": config}})
        run.call("PUT /v1/nodes/bare", node)
        run.call("PATCH /v1/nodes/bare", {"draining": step % 4 == 0})
        run.call(f"PUT /v1/tokens/t{step}", {"role": "user"})
        run.call(f"DELETE /v1/tokens/t{step - 1}")
        assert f"mark{step}]" in run.call("GET /v1/config")["files"]["fairweave.toml"]
        known = run.call("GET /v1/nodes?limit=1")["nodes"][0]
        assert known["attributes"] == bulk
        assert (known["state"] == "draining") == (step % 4 == 0)
        tokens = run.call("GET /v1/tokens")["tokens"]
        assert [token["name"] for token in tokens] == ["operator", f"t{step}"]


def under_load(
    run: Run,
    upset: Callable[[Callable[[], bool]], None],
    node: Callable[[Run, str], None] = worker,
    others: Sequence[Callable[[Run], None]] = (operator,),
) -> None:
    """`upset` is given a test of whether all is still well. It counts in `run.restarts`."""
    with ThreadPoolExecutor(16) as pool:
        workers = [pool.submit(node, run, name) for name in NODES]
        clients = [pool.submit(client, run, name) for name in "abcd"]
        clients += [pool.submit(other, run) for other in others]
        try:
            upset(lambda: not any(thread.done() for thread in workers + clients))
            run.clients_done.set()
            for thread in [worker for worker in workers if worker.done()] + clients:
                thread.result()
            deadline = time.monotonic() + 30
            while run.call("GET /v1/apps?live=true")["apps"]:
                assert time.monotonic() < deadline, "an app never ended"
            assert run.call("GET /v1/cluster")["containers"] == 0
        finally:
            run.clients_done.set()
            run.workers_done.set()
    for thread in workers:
        thread.result()
    assert run.counts["audits"] and run.counts["launches"]

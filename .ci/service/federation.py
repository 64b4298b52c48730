"""Upsets a loaded federation, and checks that nothing is lost, granted twice or past a maximum.

    federation.py ROUNDS [UPSET...]

`east` has a standby and `west` has none; both serve HTTPS, behind two routers. Each round has every
upset once, unless some are named. It prints how long each kept a sub-cluster from storing a call
that came through a router.
"""

import random
import signal
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from harness import Server, Servers, wait_for
from load import App, Run, under_load, worker
from postgres import Postgres

HOLDERS = {"w0": "east", "w1": "east", "w2": "west"}
MAXIMUM = 5
BATCH = 2000
CONFIG = f"""
[federation]
lost_after = "24s"
[queues.a]
[queues.b]
[queues.capped]
max = {{ slots = {MAXIMUM} }}
"""


def capped(run: Run) -> None:
    """Two apps want more than their queue may have, on the nodes of both sub-clusters.

    A container counts from when its grant is read until its release is sent, which is no longer
    than it really runs.
    """
    apps = [App(run, f"capped-{number}", "capped") for number in range(2)]
    while not run.clients_done.is_set():
        app = random.choice(apps)
        release = [container for container in app.held if random.random() < 0.05]
        run.given_up.update(release)
        app.held.difference_update(release)
        asks = []
        for ask, node in enumerate(("w0", "w2")):
            app.totals[ask] = app.granted[ask] + MAXIMUM
            place = {"nodes": [node], "strict": True, "resources": {"slots": 1}}
            asks.append({"id": ask, "total": app.totals[ask], **place})
        app.after = len(app.events)
        app.allocate(asks=asks, release=release)
        # A worker gives up a container before it reports the exit.
        held = {
            container for one in apps for container in one.held if container not in run.given_up
        }
        assert len(held) <= MAXIMUM or run.fencing, f"past the queue's maximum: {held}"
        if len(held) == MAXIMUM and len({container.split("-")[1] for container in held}) == 2:
            run.count("looks at a full maximum that both share")
    for app in apps:
        app.audit()
        run.finishing.add(app.id)
        run.call(f"POST /v1/apps/{app.id}/finish")


def operator(run: Run) -> None:
    """It changes what all sub-clusters share."""
    step = 0
    while not run.clients_done.wait(2):
        step += 1
        run.call("PUT /v1/config", {"files": {"c.toml": f"{CONFIG}[queues.mark{step}]"}})
        run.call(f"PUT /v1/tokens/t{step}", {"role": "user"})
        run.call(f"DELETE /v1/tokens/t{step - 1}")
        tokens = run.call("GET /v1/tokens")["tokens"]
        assert [token["name"] for token in tokens] == ["operator", f"t{step}"]
        # A sub-cluster that was away takes it a heartbeat after its return.
        deadline = time.monotonic() + 30
        while f"mark{step}]" not in str(run.call("GET /v1/config")):
            assert time.monotonic() < deadline, "a config was lost"


class Trial:
    """Each upset is a method."""

    def __init__(self, database: Postgres, folder: Path) -> None:
        (folder / "c.toml").write_text(CONFIG)
        keys = database.folder
        shared = ("--database", database.url, "--peer-ca", f"{keys}/ca.pem")
        tls = ("--tls-cert", f"{keys}/server.pem", "--tls-key", f"{keys}/server.key")
        member = (*shared, *tls, "--config", "c.toml", "--federate", "--name")
        self.east = [Server(folder, *member, "east") for _ in range(2)]
        self.west = Server(folder, *member, "west")
        self.routers = Servers(*(Server(folder, *shared, command="router") for _ in range(2)))
        self.all = [*self.routers.all, *self.east, self.west]
        self.database, self.run = database, Run(self.routers)
        self.began = 0.0
        self.spare: list[App] = []
        self.healthy: Callable[[], bool] = lambda: True
        self.times: dict[str, list[float]] = {}

    def kill(self) -> None:
        leader = self.leader()
        leader.kill()
        self.served("kill -9 of a leader", "east")
        leader.listen()

    def pause(self) -> None:
        leader = self.leader()
        leader.process.send_signal(signal.SIGSTOP)
        status, reply = self.probe("east")
        assert status == 503 and "east" in reply["message"], (status, reply)
        self.note("SIGSTOP of a leader, until a call to it is refused")
        self.served("SIGSTOP of a leader", "east")
        self.carry_on()
        leader.process.send_signal(signal.SIGCONT)
        self.carry_on()
        assert self.leader() is not leader

    def router(self) -> None:
        router = self.routers.all[self.routers.turn % 2]
        router.kill()
        self.served("kill -9 of a router", "east")
        self.carry_on()
        router.listen()
        wait_for(router.serves, "the router")

    def restart(self) -> None:
        self.database.restart("immediate")
        self.served("PostgreSQL crashes and restarts", "east", "west")

    def lose(self) -> None:
        """An app of `east` loses what it ran in `west`, and goes on."""
        app = next(app for app in self.new_apps() if self.home(app) == "east")

        def holds(**changes: object) -> bool:
            app.allocate(**changes)
            return bool(app.held)

        app.totals[0] = 1
        asks: list[dict[str, Any]] = [{"id": 0, "total": 1, "resources": {"far": 1}}]
        node = {"resources": {"far": 1}, "worker": False, "sub_cluster": "west"}
        self.run.call("PUT /v1/nodes/far", node)
        wait_for(lambda: holds(asks=asks), "a container in west")
        self.run.fencing, self.began = True, time.monotonic()
        self.west.kill()
        wait_for(lambda: not holds(), "the end of the container in west")
        self.note("kill -9 of a whole sub-cluster, until it is fenced")
        wait_for(lambda: self.states() == ["running", "lost"], "the routers to see the fence")
        missing = self.run.call("GET /v1/apps")["unanswered"]
        assert [(row["sub_cluster"], row["lost"]) for row in missing] == [("west", True)]
        assert all(self.home(app) == "east" for app in islice(self.new_apps(), 4))
        self.began = time.monotonic()
        self.west.listen()
        self.served("the lost sub-cluster starts again", "west")
        app.totals[0] = asks[0]["total"] = 2
        wait_for(lambda: holds(asks=asks), "another container in west")
        app.audit()
        for app in self.spare:
            self.run.finishing.add(app.id)
            self.run.call(f"POST /v1/apps/{app.id}/finish")

    def churn(self) -> None:
        """One client takes and gives back batches, first at its app's home and then away."""
        app = App(self.run, "churn", "a")
        self.run.finishing.add(app.id)
        for ask, name in enumerate(sorted(("east", "west"), key=self.home(app).__ne__)):
            node = {"resources": {name: BATCH}, "worker": False, "sub_cluster": name}
            self.run.call(f"PUT /v1/nodes/{name}", node)
            start, granted = 0.0, 0
            held: list[str] = []
            while not start or time.monotonic() < start + 4:
                asks = [{"id": ask, "total": granted + BATCH, "resources": {name: 1}}]
                part = {"app": app.id, "after": app.after, "asks": asks, "release": held}
                news = self.run.call("POST /v1/allocate", {"apps": [part], "wait_ms": 1000})
                events = [event for part in news["apps"] for event in part["events"]]
                held = [
                    event["container"]
                    for event in events
                    if event.get("ask") == ask and "node" in event
                ]
                app.after, granted = app.after + len(events), granted + len(held)
                start = start or (time.monotonic() if granted else 0)
            rate = granted / (time.monotonic() - start)
            print(f"grants a second through a router, {('at', 'away from')[ask]} home: {rate:.0f}")

    def new_apps(self) -> Iterator[App]:
        while True:
            self.spare.append(App(self.run, str(uuid.uuid4())))
            yield self.spare[-1]

    def home(self, app: App) -> Any:
        return self.run.call(f"GET /v1/apps/{app.id}")["home"]

    def states(self) -> list[str]:
        cluster = self.run.call("GET /v1/cluster")
        return [
            state for _, state in sorted((s["name"], s["state"]) for s in cluster["sub_clusters"])
        ]

    def leader(self) -> Server:
        """The process that `east`'s sub-cluster info names."""
        query = "SELECT convert_from(value, 'UTF8') FROM fairweave_state WHERE kind = 'members'"
        members = self.database.sql(query)
        (leader,) = (server for server in self.east if f'"{server.url}"' in members)
        self.began = time.monotonic()
        return leader

    def probe(self, sub_cluster: str) -> tuple[int, Any]:
        node = {"resources": {}, "worker": False, "rack": f"/{self.run.restarts}"}
        router = next(server for server in self.routers.all if server.port)
        return router.send(f"PUT /v1/nodes/{sub_cluster}", node | {"sub_cluster": sub_cluster})

    def served(self, upset: str, *sub_clusters: str) -> None:
        wait_for(lambda: all(self.probe(server)[0] == 204 for server in sub_clusters), upset)
        self.note(upset)
        self.run.restarts += 1

    def note(self, what: str) -> None:
        self.times.setdefault(what, []).append(time.monotonic() - self.began)

    def carry_on(self, what: str = "acknowledged calls", more: int = 300) -> None:
        """Waits until the load has got further, or has found a fault."""
        wanted = self.run.counts[what] + more
        wait_for(lambda: self.run.counts[what] >= wanted or not self.healthy(), what)

    def upset(self, names: list[str], healthy: Callable[[], bool]) -> None:
        self.healthy = healthy
        for name in names:
            self.carry_on("looks at a full maximum that both share", 1)
            self.carry_on()
            if not healthy():
                return
            self.began = time.monotonic()
            getattr(self, name)()
        self.carry_on()


def main(names: list[str], database: Postgres, folder: Path) -> None:
    trial = Trial(database, folder)
    run, first = trial.run, trial.all[0]
    try:
        for server in trial.all:
            server.listen()
        wait_for((folder / "fairweave-data/operator-token").exists, "the first token")
        for server in trial.all:
            server.read_token()
        trial.served("the start", "east", "west")
        wait_for(lambda: all(map(Server.serves, trial.routers.all)), "both routers")
        under_load(
            run,
            lambda healthy: trial.upset(names, healthy),
            lambda run, name: worker(run, name, sub_cluster=HOLDERS[name]),
            (operator, capped),
        )
        trial.churn()
        listed = run.call("GET /v1/apps?limit=100000")
        assert "unanswered" not in listed
        assert {app["app"] for app in listed["apps"]} == run.finishing, "an app was lost or doubled"
        files = [path.name for path in (folder / "fairweave-data").iterdir()]
        assert files == ["operator-token"], "the first token was made more than once"
    except BaseException:
        print(first.log.read_text()[-4000:], file=sys.stderr)
        raise
    finally:
        for server in trial.all:
            if server.url:
                server.kill()
    log = first.log.read_text()
    assert database.password not in log and "fw_" not in log and "panicked" not in log
    homes = {name: app % 10_000 for name, app in run.owners.items()}
    run.counts["launches away from home"] = sum(
        int(name.split("-")[1]) != home for name, home in homes.items()
    )
    assert run.counts["launches away from home"]
    del trial.times["the start"]
    for upset, times in trial.times.items():
        print(f"{upset}:", ", ".join(f"{seconds:.1f}" for seconds in sorted(times)), "s")
    print(f"{len(names)} upsets lost nothing:", dict(run.counts))


if __name__ == "__main__":
    rounds = int(sys.argv[1])
    # A fence excuses ended containers and a passed maximum, so those come last.
    upsets = (
        sys.argv[2:] * rounds or ["kill", "router", "pause", "restart"] * rounds + ["lose"] * rounds
    )
    with Postgres() as postgres, tempfile.TemporaryDirectory() as scratch:
        main(upsets, postgres, Path(scratch))

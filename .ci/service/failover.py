"""Upsets a loaded leader, its standby and their PostgreSQL, and checks that nothing is lost.

    failover.py ROUNDS [UPSET...]

Each round has every upset once, unless some are named. It prints how long each kept the service
from storing a call.
"""

import random
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness import Server, Servers, finish, wait_for
from load import CONFIG, NODES, Run, under_load
from postgres import Postgres

# Longer than a lease.
OUTAGE = 8


class Trial:
    """Each upset is a method. It calls `served` when the service should be back."""

    def __init__(self, database: Postgres, folder: Path) -> None:
        (folder / "c.toml").write_text(CONFIG)
        options = ("--config", "c.toml", "--database", database.url)
        self.pair = Servers(Server(folder, *options), Server(folder, *options))
        self.database, self.run = database, Run(self.pair)
        self.began = 0.0
        self.healthy: Callable[[], bool] = lambda: True
        self.times: dict[str, list[float]] = {}

    def kill(self, leader: Server, standby: Server) -> None:
        leader.kill()
        self.served("kill -9", standby)
        leader.listen()

    def terminate(self, leader: Server, standby: Server) -> None:
        leader.process.terminate()
        self.served("SIGTERM", standby)
        assert leader.process.wait(30) == 0
        leader.kill()
        leader.listen()

    def pause(self, leader: Server, standby: Server) -> None:
        leader.process.send_signal(signal.SIGSTOP)
        self.served("SIGSTOP", standby)
        self.carry_on()
        # These wait in its socket, so it finds them the moment that it wakes.
        calls = [
            leader.begin("POST /v1/apps", {"key": "late", "name": "late", "queue": "a"}),
            leader.begin(f"POST /v1/nodes/{NODES[0]}/heartbeat", {"running": []}),
            leader.begin("GET /v1/tokens"),
            leader.begin("GET /health"),
        ]
        fence = self.fence()
        leader.process.send_signal(signal.SIGCONT)
        for status, reply in map(finish, calls):
            assert status == 503 and "standby" in reply["message"], (status, reply)
        self.carry_on()
        assert self.fence() == fence, "the old leader disturbed the new one"

    def jump(self, leader: Server, standby: Server) -> None:
        """The database's clock jumps, so only the fence stops a leader that trusts its lease."""
        fence = self.fence()
        expire = f"UPDATE fairweave_leases SET expires = now() WHERE fence = {fence} RETURNING 1"
        wait_for(lambda: not self.database.sql(expire), "a takeover")
        self.served("lease cut short", standby)
        wait_for(lambda: not leader.serves(), "the old leader to step down")

    def fast(self, *_: Server) -> None:
        self.database.restart("fast")
        self.served("PostgreSQL restarts")

    def immediate(self, *_: Server) -> None:
        self.database.restart("immediate")
        self.served("PostgreSQL crashes and restarts")

    def outage(self, *servers: Server) -> None:
        self.database.stop("immediate")
        time.sleep(OUTAGE)
        answers = [server.send("GET /v1/tokens")[0] for server in servers]
        self.database.start()
        assert answers == [503, 503], "it answered without a lease"
        self.served(f"PostgreSQL is down for {OUTAGE} s")

    def fence(self) -> str:
        return self.database.sql("SELECT fence FROM fairweave_leases")

    def served(self, upset: str, server: Server | None = None) -> None:
        """Waits until a call is stored, by `server` if one is given."""
        change = {"resources": {}, "worker": False, "rack": f"/{self.run.restarts}"}
        servers = [server] if server else self.pair.all
        wait_for(
            lambda: any(server.send("PUT /v1/nodes/probe", change)[0] == 204 for server in servers),
            f"service after: {upset}",
        )
        self.times.setdefault(upset, []).append(time.monotonic() - self.began)
        self.run.restarts += 1

    def carry_on(self) -> None:
        """Waits until the load has had a fair number of answers, or has found a fault."""
        counts, calls = self.run.counts, "acknowledged calls"
        wanted = counts[calls] + 100
        wait_for(lambda: counts[calls] >= wanted or not self.healthy(), "the load to go on")

    def upset(self, names: list[str], healthy: Callable[[], bool]) -> None:
        self.healthy = healthy
        for name in names:
            self.carry_on()
            time.sleep(random.uniform(0.5, 1.5))
            if not healthy():
                return
            leader = self.pair.leader()
            (standby,) = (server for server in self.pair.all if server is not leader)
            assert standby.send("GET /v1/cluster")[0] == 503, "both serve"
            self.began = time.monotonic()
            getattr(self, name)(leader, standby)
        self.carry_on()


def main(names: list[str], database: Postgres, folder: Path) -> None:
    trial = Trial(database, folder)
    servers, run = trial.pair.all, trial.run
    try:
        for server in servers:
            server.listen()
        trial.pair.leader()
        for server in servers:
            server.read_token()
            # Calls to a paused leader must give up, and go to the other.
            server.timeout = 8
        under_load(run, lambda healthy: trial.upset(names, healthy))
        # What counts is what the database holds, not what the last leader remembers.
        trial.began = time.monotonic()
        trial.terminate(*sorted(servers, key=Server.serves, reverse=True))
        apps = run.call("GET /v1/apps?limit=100000")["apps"]
        assert {app["app"] for app in apps} == run.finishing, "an app was lost, or stored too late"
    except BaseException:
        print(servers[0].log.read_text()[-4000:], file=sys.stderr)
        raise
    finally:
        for server in servers:
            if server.url:
                server.kill()
    log = servers[0].log.read_text()
    assert database.password not in log and "panicked" not in log
    run.counts["snapshots"] = log.count("stored a snapshot")
    for upset, times in trial.times.items():
        print(
            f"{upset}: stored again after",
            ", ".join(f"{seconds:.1f}" for seconds in sorted(times)),
            "s",
        )
    print(f"{run.restarts} upsets lost nothing:", dict(run.counts))


if __name__ == "__main__":
    upsets = sys.argv[2:] or ["kill", "fast", "pause", "immediate", "jump", "outage", "terminate"]
    with Postgres() as postgres, tempfile.TemporaryDirectory() as scratch:
        main(upsets * int(sys.argv[1]), postgres, Path(scratch))

"""A node's worker. It runs one command for each container that it is told to launch.

    FAIRWEAVE_TOKEN=$(fairweave token node n1) python3 worker.py n1 --slots 4 -- sleep 2

The command finds its container in FAIRWEAVE_CONTAINER, FAIRWEAVE_APP and FAIRWEAVE_TAG.
"""

import argparse
import os
import signal
import subprocess
import sys
import uuid
from urllib.parse import quote

from api import SERVER, Api, Json, RefusedError


class Worker:
    """All that it must remember is what runs, and which ends it has yet to report."""

    def __init__(self, api: Api, node: str, slots: int, command: list[str]) -> None:
        self.api, self.command = api, command
        self.path = f"/v1/nodes/{quote(node, safe='')}"
        # A new instance tells the service that what ran here before is gone.
        self.node = {"resources": {"slots": slots}, "instance": str(uuid.uuid4())}
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.stopping: set[str] = set()
        self.exited: set[str] = set()

    def run(self) -> None:
        self.api.call("PUT", self.path, self.node)
        while True:
            try:
                self.heartbeat()
            except RefusedError as refusal:
                if refusal.kind != "not-found":
                    raise
                self.api.call("PUT", self.path, self.node)

    def heartbeat(self) -> None:
        for container, process in list(self.processes.items()):
            if process.poll() is not None:
                del self.processes[container]
                self.stopping.discard(container)
                self.exited.add(container)
        report = {
            "running": sorted(self.processes.keys() - self.stopping),
            "stopping": sorted(self.stopping),
            "exited": sorted(self.exited),
            # Orders end the wait at once, but a process that exits cannot.
            "wait_ms": 200 if self.processes else 20_000,
        }
        orders = self.api.call("POST", f"{self.path}/heartbeat", report)
        self.exited.clear()
        for container in orders["stop"]:
            if container in self.processes:
                self.processes[container].kill()
                self.stopping.add(container)
            else:
                self.exited.add(container)
        for launch in orders["launch"]:
            self.launch(launch)

    def launch(self, order: Json) -> None:
        ids = {f"FAIRWEAVE_{key.upper()}": str(order[key]) for key in ("container", "app", "tag")}
        environment = os.environ | ids
        del environment["FAIRWEAVE_TOKEN"]
        self.processes[order["container"]] = subprocess.Popen(self.command, env=environment)


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs a command for each container of a node.")
    parser.add_argument("--server", default=SERVER)
    parser.add_argument("--slots", type=int, default=4)
    parser.add_argument("node")
    parser.add_argument("command", nargs="+")
    options = parser.parse_args()
    worker = Worker(Api(options.server), options.node, options.slots, options.command)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        worker.run()
    except RefusedError as refusal:
        sys.exit(f"refused: {refusal}")
    finally:
        for process in worker.processes.values():
            process.kill()


if __name__ == "__main__":
    main()

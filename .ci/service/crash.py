"""Kills a loaded service at random moments, and checks that it kept all that it acknowledged.

crash.py ROUNDS
"""

import random
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import Server
from load import CONFIG, Run, under_load


def kill_again_and_again(
    run: Run, server: Server, rounds: int, healthy: Callable[[], bool]
) -> None:
    while run.restarts < rounds and healthy():
        time.sleep(random.uniform(0.05, 0.9))
        server.kill()
        if random.random() < 0.2:
            server.spawn()
            time.sleep(random.uniform(0, 0.1))
            server.kill()
            run.count("further kills during a start")
        run.restarts += 1
        server.start()


def main(rounds: int, folder: Path) -> None:
    (folder / "c.toml").write_text(CONFIG)
    server = Server(folder, "--config", "c.toml")
    server.start()
    run = Run(server)
    try:
        under_load(run, partial(kill_again_and_again, run, server, rounds))
    finally:
        server.kill()
    run.counts["snapshots"] = server.log.read_text().count("stored a snapshot")
    print(f"{run.restarts} kills lost nothing:", dict(run.counts))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]), Path(scratch))

"""An app that needs some tasks run. It asks again for each one that it loses.

FAIRWEAVE_TOKEN=$(fairweave token user ann) python3 client.py --tasks 10
"""

import argparse
import sys
import uuid

from api import SERVER, Api, Json, RefusedError


class Job:
    """`total` is how many containers it has ever wanted, and `after` its place in the events."""

    def __init__(self, tasks: int) -> None:
        self.left = self.total = tasks
        self.after = 0
        self.held: set[str] = set()
        self.release: list[str] = []

    def handle(self, event: Json) -> None:
        self.after = event["number"]
        match event:
            case {"kind": "granted", "container": container, "node": node}:
                print(f"{container} runs on {node!r}")
                self.held.add(container)
            case {"kind": "notice", "container": container} if container in self.held:
                # A real app has until event["deadline"] to save its work.
                self.held.remove(container)
                self.release.append(container)
                self.total += 1
            case {"kind": "ended", "container": container, "cause": cause} if (
                container in self.held
            ):
                self.held.remove(container)
                if cause == "exited":
                    self.left -= 1
                else:
                    self.total += 1
            case {"kind": "stuck", "reason": reason}:
                print(f"waiting: {reason['text']!r}")
            case {"kind": "refused", "reason": reason}:
                sys.exit(f"refused: {reason['text']!r}")
            case {"kind": "finished", "end": end}:
                sys.exit(f"the app was {end}")


def run(api: Api, tasks: int, queue: str | None) -> None:
    # With the key, a submission whose reply was lost does not make a second app.
    app = api.call("POST", "/v1/apps", {"key": str(uuid.uuid4()), "queue": queue})["app"]
    job = Job(tasks)
    try:
        while job.left:
            ask = {"id": 1, "total": job.total, "resources": {"slots": 1}}
            part = {"app": app, "after": job.after, "asks": [ask], "release": job.release}
            reply = api.call("POST", "/v1/allocate", {"apps": [part], "wait_ms": 20_000})
            job.release = []
            for news in reply["apps"]:
                if "problem" in news:
                    raise RefusedError(news["problem"])
                for event in news["events"]:
                    job.handle(event)
    finally:
        api.call("POST", f"/v1/apps/{app}/finish")
    print(f"app-{app} ran {tasks} tasks")


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs an app with some tasks of one slot each.")
    parser.add_argument("--server", default=SERVER)
    parser.add_argument("--queue")
    parser.add_argument("--tasks", type=int, default=10)
    options = parser.parse_args()
    try:
        run(Api(options.server), options.tasks, options.queue)
    except RefusedError as refusal:
        sys.exit(f"refused: {refusal}")


if __name__ == "__main__":
    main()

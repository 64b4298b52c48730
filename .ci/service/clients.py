"""Other programs against the service: the examples, yarn-api-client, schemathesis and TLS."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any

from harness import PROGRAM, Server
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from requests import PreparedRequest
from yarn_api_client import ResourceManager

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent.parent / "examples/python"


class Clients(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def serve(self, *options: str, file_limit: int | None = None) -> Server:
        server = Server(self.folder, *options)
        server.start(file_limit=file_limit)
        self.addCleanup(server.kill)
        return server

    def run_here(self, *command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=600)

    def output(self, *command: str) -> str:
        done = self.run_here(*command)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def fill(self, server: Server, queue: str) -> None:
        """One app that has finished, and one that fills the cluster and waits for more."""
        size = {"memory": 8192, "vcores": 8}
        server.ok("PUT /v1/nodes/n1", {"resources": size, "worker": False})
        ask = {"id": 1, "total": 6, "resources": {"memory": 2048, "vcores": 1}}
        for app in (1, 2):
            server.ok("POST /v1/apps", {"key": str(app), "user": "ann", "queue": queue})
            server.ok("POST /v1/allocate", {"apps": [{"app": app, "asks": [ask]}]})
        time.sleep(1)
        server.ok("POST /v1/apps/1/finish")

    def test_the_examples_run_every_task_once_across_a_kill(self) -> None:
        server = self.serve()

        def example(script: str, holder: list[str], *options: str) -> subprocess.Popen[str]:
            token = self.output(PROGRAM, "token", *holder, "--server", server.url).strip()
            command = [sys.executable, str(EXAMPLES / script), "--server", server.url, *options]
            environment = os.environ | {"FAIRWEAVE_TOKEN": token, "PYTHONUNBUFFERED": "1"}
            child = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdout=subprocess.PIPE, text=True
            )
            self.enterContext(child)
            self.addCleanup(child.terminate)
            return child

        task = "sleep 0.3; echo $FAIRWEAVE_CONTAINER >>ran"
        example("worker.py", ["node", "n1"], "n1", "--", "sh", "-c", task)
        client = example("client.py", ["user", "ann"], "--tasks", "12")
        assert client.stdout
        next(line for line in client.stdout if "runs on" in line)
        port = server.port
        server.kill()
        server.start(port)
        self.assertEqual(client.wait(60), 0)
        ran = (self.folder / "ran").read_text().split()
        self.assertEqual((len(ran), len(set(ran))), (12, 12))

    def manager(self, server: Server) -> Any:
        def sign(request: PreparedRequest) -> PreparedRequest:
            request.headers["Authorization"] = f"Bearer {server.token}"
            return request

        return ResourceManager([server.url], auth=sign)

    def test_yarn_api_client_reads_it_and_compare_replays_its_history(self) -> None:
        config = str(HERE.parent.parent / "examples/replay/capacity-scheduler.xml")
        server = self.serve("--config", config)
        queues = server.ok("GET /v1/cluster")["queues"]
        leaf = max((queue for queue in queues if queue["leaf"]), key=lambda queue: queue["path"])[
            "path"
        ]
        self.fill(server, leaf)
        yarn = self.manager(server)
        self.assertEqual(yarn.cluster_information().data["clusterInfo"]["haState"], "ACTIVE")
        self.assertEqual(yarn.cluster_metrics().data["clusterMetrics"]["totalMB"], 8192)
        self.assertEqual(yarn.cluster_scheduler_queue(leaf.split(".")[-1])["numApplications"], 1)
        [done] = yarn.cluster_applications(states=["FINISHED"], user="ann").data["apps"]["app"]
        self.assertGreater(done["memorySeconds"], 0)
        self.assertEqual(yarn.cluster_application(done["id"]).data["app"], done)
        self.assertEqual(yarn.cluster_application_state(done["id"]).data["state"], "FINISHED")
        self.assertEqual(yarn.cluster_node("n1").data["node"]["state"], "RUNNING")

        apps, nodes = yarn.cluster_applications().data, yarn.cluster_nodes(states=["RUNNING"]).data
        (self.folder / "apps.json").write_text(json.dumps(apps))
        (self.folder / "nodes.json").write_text(json.dumps(nodes))
        history = ["--apps", "apps.json", "--nodes", "nodes.json"]
        self.assertIn(leaf, self.output(PROGRAM, "compare", config, config, *history))

        text = yarn.session.get(f"{server.url}/metrics").text
        families = {family.name: family for family in text_string_to_metric_families(text)}
        self.assertGreater(families["fairweave_grants"].samples[0].value, 0)

    def test_schemathesis_finds_no_fault(self) -> None:
        server = self.serve()
        self.fill(server, "etl")
        program = str(Path(sys.executable).with_name("schemathesis"))
        options = ["--checks", "all", "--max-examples", os.environ.get("EXAMPLES", "25")]
        options += ["--seed", os.environ.get("SEED", "1")]
        header = ["--header", f"Authorization: Bearer {server.token}"]
        command = [program, "run"]
        print(self.output(*command, f"{server.url}/openapi.json", *options, *header)[-1500:])
        self.assertIsNone(server.process.poll())

    def test_tls_needs_a_trusted_certificate(self) -> None:
        for name in ("own", "other"):
            command = (
                f"openssl req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem"
                f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
                " -addext basicConstraints=CA:FALSE"
            )
            self.output(*command.split())
        server = self.serve("--tls-cert", "own.pem", "--tls-key", "own.key")
        status = [PROGRAM, "status", "--server", server.url, "--ca"]
        self.assertIn("0 containers run", self.output(*status, "own.pem"))
        self.assertIn("invalid peer certificate", self.run_here(*status, "other.pem").stderr)

    def test_a_disk_that_fills_stops_it_and_loses_nothing(self) -> None:
        server, accepted = self.serve(file_limit=8 << 20), 0
        node = {"resources": {}, "attributes": {str(at): "x" * 4000 for at in range(100)}}
        while (reply := server.send(f"PUT /v1/nodes/n{accepted}", node))[0] == 204:
            accepted += 1
            self.assertLess(accepted, 100)
        self.assertEqual((reply[0], server.process.wait(30)), (503, 1))
        self.assertIn("store.redb", server.log.read_text().strip().splitlines()[-1])
        server.kill()
        server.start()
        self.assertEqual(len(server.ok("GET /v1/nodes")["nodes"]), accepted)

    def test_stalled_clients_are_dropped_and_hold_up_nobody(self) -> None:
        server = self.serve()
        head = f"POST /v1/apps HTTP/1.1\r\nAuthorization: Bearer {server.token}\r\n"
        stalled = []
        for start in ("", head, head + "Content-Length: 9\r\n\r\n{"):
            connection = self.enterContext(socket.create_connection(("127.0.0.1", server.port), 45))
            connection.sendall(start.encode())
            stalled.append(connection)
        server.ok("GET /v1/cluster")
        self.assertEqual(
            [connection.recv(12) for connection in stalled], [b"", b"", b"HTTP/1.1 408"]
        )


if __name__ == "__main__":
    unittest.main()

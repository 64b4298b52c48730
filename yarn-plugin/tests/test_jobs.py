"""Other people's programs run under fairweave, and give right results."""

import json
import os
import re
import subprocess
from pathlib import Path

from harness import ClusterTest, Command, app, apps, get, metrics, pi, rest, until

PROGRAM = Path(os.environ.get("FAIRWEAVE", "target/release/fairweave")).resolve()


class Jobs(ClusterTest):
    def watch(self, job: Command) -> str:
        """Waits for a job, which must listen on loopback only."""
        seen: set[str] = set()
        until(lambda: seen.update(self.listening()) or job.process.poll() is not None)
        self.assertGreater(len(seen), 12)
        self.assertEqual({address for address in seen if not address[:-5].endswith("7F")}, set())
        return job.wait()

    def test_mapreduce_and_the_shell_finish_and_their_record_replays(self) -> None:
        self.site({"yarn.scheduler.fairweave.record-dir": self.folder / "record"})
        self.start()
        first = self.launch("example", "pi", "2", "1000")
        until(lambda: app("QuasiMonteCarlo").get("state") == "RUNNING")
        # The queue has room for one of these at a time.
        shell = ["-queue", "adhoc", "-master_memory", "512", "-container_memory", "512"]
        command = f"echo $CONTAINER_ID | tee -a {self.folder}/ran"
        self.run_script("shell", *shell, "-num_containers", "4", "-shell_command", command)
        self.assertEqual(len(set((self.folder / "ran").read_text().split())), 4)
        self.assertIn(pi(2000), self.watch(first))

        rows, ordered, verdict = (str(self.folder / name) for name in ["rows", "sorted", "report"])
        made = self.run_script("example", "teragen", "100000", rows)
        self.watch(self.launch("example", "terasort", "-Dmapreduce.job.reduces=2", rows, ordered))
        self.run_script("example", "teravalidate", ordered, verdict)
        [checksum] = re.findall(r"CHECKSUM=(\d+)", made)
        report = (self.folder / "report/part-r-00000").read_text()
        self.assertEqual(report, f"checksum\t{int(checksum):x}\n")

        until(lambda: metrics("root")["AppsCompleted"] == 5)
        until(lambda: metrics("root")["AllocatedMB"] == 0)
        ids = [app["id"] for app in apps()]
        self.run_script("stop", "rm")
        [record] = (self.folder / "record").glob("*.json")
        self.check_replay(record, ids)

    def check_replay(self, record: Path, ids: list[str]) -> None:
        conf = self.state / "conf"
        simulate = [PROGRAM, "simulate", "--config", conf, "--workload", record, "--json"]
        replayed = json.loads(subprocess.check_output(simulate))["apps"]
        self.assertEqual(sorted(app["name"] for app in replayed), ids)
        for was, now in zip(json.loads(record.read_text())["apps"], replayed, strict=True):
            ended = was["submit"] + was["recorded"]["turnaround"]
            self.assertAlmostEqual(now["finished"], ended, delta=0.5, msg=was["name"])
        subprocess.check_output([PROGRAM, "compare", conf, conf, "--workload", record])

    def test_spark_gains_and_gives_up_executors(self) -> None:
        self.start()
        settings = {
            "enabled": "true",
            "shuffleTracking.enabled": "true",
            "maxExecutors": "3",
            "executorIdleTimeout": "3s",
        }
        options = [f"--conf=spark.dynamicAllocation.{key}={to}" for key, to in settings.items()]
        job = self.launch("spark", *options, str(Path(__file__).with_name("spark_job.py")))
        output = self.watch(job)
        self.assertIn("squares: 4324\n", output)
        self.assertRegex(output, "executors: [23]\n")
        self.assertIn("count: 10\n", output)
        until(lambda: app("spark")["finalStatus"] == "SUCCEEDED")


class OlderHadoop(ClusterTest):
    version = "3.4.2"

    def test_a_job_finishes_and_the_pages_answer(self) -> None:
        self.start()
        self.assertEqual(rest("info")["clusterInfo"]["hadoopVersion"], self.version)
        self.assertIn(pi(2000), self.run_script("example", "pi", "2", "1000"))
        self.assertEqual(rest("scheduler")["scheduler"]["schedulerInfo"]["type"], "fairScheduler")
        self.assertIn("root.etl", get("cluster/scheduler", "text/html"))
        self.assertIn("root.etl", self.run_script("yarn", "queue", "-status", "etl"))

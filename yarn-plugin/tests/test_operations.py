"""What an operator's tools show, and what they change."""

import os
import re
import subprocess
from xml.etree import ElementTree

from harness import (
    NODES,
    PATIENCE,
    SCRIPT,
    ClusterTest,
    app,
    apps,
    get,
    metrics,
    nodes,
    rest,
    until,
)


class Operations(ClusterTest):
    def test_the_manuals_tutorial_works_as_typed(self) -> None:
        top = SCRIPT.parents[1]
        [block] = re.findall(
            r"```sh skip\n(.*?)```", (top / "docs/hadoop-plugin.md").read_text(), re.S
        )
        env = os.environ | {"FAIRWEAVE_CLUSTER": str(self.state), "no_proxy": "127.0.0.1"}
        run = subprocess.run(
            ["bash", "-euc", block],
            cwd=top,
            env=env,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )
        self.assertEqual(run.returncode, 0, run.stderr[-3000:])
        self.assertIn("maxResources", run.stdout)

    def test_the_tools_show_a_waiting_job_and_a_refresh_frees_it(self) -> None:
        self.start()
        self.hold("job", "adhoc", 3)
        until(lambda: "queue-max" in app("job").get("diagnostics", ""))
        id_ = app("job")["id"]
        self.assertIn("maxResources", self.run_script("yarn", "application", "-status", id_))
        figures = {"AllocatedMB": 1024, "PendingMB": 1024, "MaxShareMB": 1024, "AppsRunning": 1}
        until(lambda: {name: metrics("root.adhoc")[name] for name in figures} == figures)
        self.assertEqual(rest("metrics")["clusterMetrics"]["availableMB"], 5120)
        status = self.run_script("yarn", "queue", "-status", "adhoc")
        self.assertIn("MaxResource : <memory : 1024,", status)
        self.assertIn("Queue Preemption : disabled", status)
        top = self.launch("yarn", "top", "-rows", "20", "-cols", "200")
        until(lambda: id_ in top.output() and "Containers: 2 allocated, 2 pending" in top.output())
        top.stop()

        attempt = id_.replace("application", "appattempt") + "_000001"
        for page in [
            "",
            "/scheduler",
            "/nodes",
            "/nodelabels",
            "/apps",
            f"/app/{id_}",
            f"/appattempt/{attempt}",
        ]:
            self.assertIn("</html>", get(f"cluster{page}", "text/html"))
        for page in ["scheduler", f"app/{id_}"]:
            self.assertIn("queue-max", get(f"cluster/{page}", "text/html"))
        for path in [
            "info",
            "scheduler-overview",
            "appstatistics",
            f"apps/{id_}/appattempts",
            "apps?queue=root.adhoc",
        ]:
            self.assertTrue(rest(path))
        tree = ElementTree.fromstring(get("ws/v1/cluster/scheduler", "application/xml"))
        self.assertEqual(
            tree.findtext(".//queue[queueName='root.adhoc']/usedResources/memory"), "1024"
        )

        self.fair('<queue name="adhoc"><weight>heavy</weight></queue>')
        refusal = self.run_script("yarn", "rmadmin", "-refreshQueues", succeeds=False)
        self.assertRegex(refusal, r"(?s)fair-scheduler.xml:1.*heavy")
        self.fair('<queue name="adhoc"/><queue name="new"/>')
        self.run_script("yarn", "rmadmin", "-refreshQueues")
        until(lambda: app("job")["runningContainers"] == 4)
        until(lambda: app("job")["diagnostics"] == "")
        self.assertIn("root.new", self.run_script("yarn", "queue", "-list", "all"))

    def test_nodes_are_resized_and_decommissioned(self) -> None:
        excluded = self.folder / "excluded"
        excluded.touch()
        self.site({"yarn.resourcemanager.nodes.exclude-path": excluded})
        self.start()
        job = self.hold("job", "etl", 20)
        until(lambda: app("job").get("allocatedMB") == 6144)
        stays = app("job")["amHostHttpAddress"].split(":")[0]
        leaves = NODES[1 - NODES.index(stays)]
        self.run_script("yarn", "rmadmin", "-updateNodeResource", f"{stays}:23041", "4096", "12")
        until(lambda: app("job")["allocatedMB"] == 7168)
        excluded.write_text(leaves)
        self.run_script("yarn", "rmadmin", "-refreshNodes", "-g", "600", "-server")
        until(lambda: nodes()[leaves]["state"] == "DECOMMISSIONING")
        self.release("job")
        job.wait()
        ran = list((self.state / leaves / "logs").glob("*/container_*"))
        self.assertEqual(len(ran), 6)
        until(lambda: nodes()[leaves]["state"] == "DECOMMISSIONED")
        until(lambda: rest("metrics")["clusterMetrics"]["totalMB"] == 4096)

    def test_a_stranger_is_refused(self) -> None:
        self.site({"yarn.acl.enable": "true"})
        self.fair(
            '<queue name="root"><aclSubmitApps> </aclSubmitApps>'
            "<aclAdministerApps> </aclAdministerApps>"
            '<queue name="etl"><aclSubmitApps>ann</aclSubmitApps></queue></queue>'
        )
        self.start()
        refusal = self.hold("stranger", "etl", 1, user="mallory").wait(succeeds=False)
        self.assertRegex(refusal, "is refused: .*mallory")
        self.assertEqual(apps(), [])
        self.release("member")
        self.hold("member", "etl", 1, user="ann").wait()

    def test_it_does_not_start_with_a_feature_that_it_lacks(self) -> None:
        self.site({"yarn.resourcemanager.reservation-system.enable": "true"})
        refusal = self.run_script("start", "rm", succeeds=False)
        self.assertIn("fairweave does not support advance reservations", refusal)

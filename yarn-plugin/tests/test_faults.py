"""Jobs outlive the loss of a daemon, and a change of scheduler."""

import re

from harness import CLASSES, NODES, ClusterTest, app, metrics, nodes, pi, rest, until


class Faults(ClusterTest):
    def test_mapreduce_outlives_a_node_and_the_resourcemanager(self) -> None:
        self.start()
        job = self.launch("example", "pi", "12", "1000")
        until(lambda: min(nodes()[name]["numContainers"] for name in NODES) > 1)
        lost = 1 - NODES.index(app("QuasiMonteCarlo")["amHostHttpAddress"].split(":")[0])
        self.kill("rm")
        # Nothing is granted for ten seconds after this, so no reducer has read a map's output yet.
        self.start()
        self.kill(f"nm{lost + 1}")
        self.assertIn(pi(12000), job.wait())
        [launched] = re.findall(r"Launched map tasks=(\d+)", job.output())
        self.assertGreater(int(launched), 12)
        until(lambda: nodes()[NODES[lost]]["state"] == "LOST")
        until(lambda: metrics("root")["AllocatedMB"] == 0)
        until(lambda: rest("metrics")["clusterMetrics"]["totalMB"] == 3072)

    def test_a_master_is_tried_again_when_its_node_is_lost(self) -> None:
        self.start()
        job = self.hold("job", "etl", 2)
        until(lambda: app("job").get("runningContainers") == 3)
        lost = NODES.index(app("job")["amHostHttpAddress"].split(":")[0])
        # A master that outlived its node would delete the job's files as it gave up.
        self.lose(NODES[lost])
        until(lambda: NODES[1 - lost] in app("job").get("amHostHttpAddress", ""))
        self.release("job")
        job.wait()

    def switch_and_return(self, stock: str) -> None:
        """The queue `etl` must have room for three containers."""
        self.site({"yarn.resourcemanager.scheduler.class": CLASSES[stock]})
        self.start()
        names = ["stock"]
        jobs = [self.hold("stock", "etl", 4)]
        until(lambda: app("stock").get("runningContainers") == 3)
        for scheduler in ["fairweave", stock]:
            self.site({"yarn.resourcemanager.scheduler.class": CLASSES[scheduler]})
            self.run_script("stop", "rm")
            self.start()
            self.assertIn(
                scheduler, rest("scheduler-overview")["scheduler"]["schedulerType"].lower()
            )
            names.append(f"under {scheduler}".replace(" ", "-"))
            jobs.append(self.hold(names[-1], "other", 1))
            until(lambda: app(names[-1]).get("runningContainers") == 2)
            until(lambda: metrics("root.etl")["PendingContainers"] == 2)
            until(lambda: metrics("root.etl")["AllocatedMB"] == 1536)
            until(lambda: metrics("root.other")["AllocatedMB"] == 1024 * (len(names) - 1))
        for name, job in zip(names, jobs, strict=True):
            self.release(name)
            job.wait()
            attempts = rest(f"apps/{app(name)['id']}/appattempts")["appAttempts"]["appAttempt"]
            self.assertEqual(len(attempts), 1)

    def test_a_busy_cluster_goes_from_fair_to_fairweave_and_back(self) -> None:
        self.fair(
            '<queue name="other"/>'
            '<queue name="etl"><maxResources>1536 mb, 9 vcores</maxResources></queue>'
        )
        self.switch_and_return("fair")

    def test_a_busy_cluster_goes_from_capacity_to_fairweave_and_back(self) -> None:
        self.capacity(
            {
                "maximum-am-resource-percent": 1,
                "root.queues": "other,etl",
                "root.other.capacity": 75,
                "root.etl.capacity": 25,
                "root.etl.maximum-capacity": 25,
            }
        )
        self.switch_and_return("capacity")

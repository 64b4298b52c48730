"""Who gets what, under real jobs."""

from typing import Any

from harness import NODES, ClusterTest, app, metrics, nodes, rest, until


def fair_queues() -> dict[str, Any]:
    queues = [rest("scheduler")["scheduler"]["schedulerInfo"]["rootQueue"]]
    for queue in queues:
        queues.extend(queue.get("childQueues", {}).get("queue", []))
    return {queue["queueName"]: queue for queue in queues}


def memory(*names: str) -> list[int]:
    return [app(name).get("allocatedMB") for name in names]


class Sharing(ClusterTest):
    def test_two_queues_reach_their_shares_by_preemption(self) -> None:
        self.site(
            {
                "yarn.scheduler.fair.preemption": "true",
                "yarn.scheduler.fair.waitTimeBeforeKill": 1000,
            }
        )
        self.fair(
            "<defaultFairSharePreemptionTimeout>1</defaultFairSharePreemptionTimeout>"
            "<defaultFairSharePreemptionThreshold>1</defaultFairSharePreemptionThreshold>"
            '<queue name="small"/><queue name="large"><weight>3</weight></queue>'
        )
        self.start()
        self.hold("first", "small", 20)
        until(lambda: memory("first") == [6144])
        second = self.hold("second", "large", 20)
        until(lambda: memory("first", "second") == [1536, 4608])
        self.assertEqual(app("first")["numNonAMContainerPreempted"], 9)
        self.assertEqual(app("first")["numAMContainerPreempted"], 0)
        self.assertEqual(metrics("root.small")["AggregateContainersPreempted"], 9)
        self.release("second")
        second.wait()

    def test_only_active_queues_divide_their_parents_share(self) -> None:
        self.fair(
            '<queue name="a"><weight>3</weight><schedulingPolicy>fair-active</schedulingPolicy>'
            '<queue name="x"/><queue name="y"/><queue name="z"/></queue>'
            '<queue name="b"><queue name="x"/><queue name="y"/></queue>'
            '<queue name="default"><weight>0</weight></queue>'
        )
        self.start()

        def shares() -> list[int]:
            names = ["root.a.x", "root.a.y", "root.b.x", "root.b.y"]
            return [fair_queues()[name]["fairResources"]["memory"] for name in names]

        self.hold("one", "a.x", 1)
        until(lambda: shares() == [4608, 0, 768, 768])
        self.hold("two", "a.y", 1)
        until(lambda: shares() == [2304, 2304, 768, 768])
        self.release("one")
        until(lambda: shares() == [0, 4608, 768, 768])

    def test_any_node_is_matched_by_label_and_a_named_node_by_name(self) -> None:
        self.capacity(
            {
                "maximum-am-resource-percent": 1,
                "root.queues": "a,b",
                "root.accessible-node-labels.x.capacity": 100,
                "root.a.capacity": 50,
                "root.a.user-limit-factor": 100,
                "root.a.accessible-node-labels": "x",
                "root.a.accessible-node-labels.x.capacity": 100,
                "root.b.capacity": 50,
                "root.b.accessible-node-labels": " ",
            }
        )
        self.start()
        self.run_script("yarn", "rmadmin", "-addToClusterNodeLabels", "x")
        self.run_script("yarn", "rmadmin", "-replaceLabelsOnNode", f"{NODES[1]}=x")

        def used() -> list[int]:
            return [nodes()[name]["usedMemoryMB"] for name in NODES]

        plain = self.hold("plain", "a", 8)
        until(lambda: "no-room" in app("plain").get("diagnostics", ""))
        self.assertEqual(used(), [3072, 0])
        self.release("plain")
        plain.wait()
        self.hold("labelled", "a", 2, "-node_label_expression", "x")
        until(lambda: used() == [0, 1536])

        def named(queue: str) -> None:
            place = f"-Dmapreduce.job.am.strict-locality=/default-rack/{NODES[1]}"
            self.launch(
                "example", "teragen", f"-Dmapreduce.job.queuename={queue}", place, "10", queue
            )

        named("b")
        until(lambda: "label-access" in app("TeraGen").get("diagnostics", ""))
        self.run_script("yarn", "application", "-movetoqueue", app("TeraGen")["id"], "-queue", "a")
        until(lambda: app("TeraGen")["finalStatus"] == "SUCCEEDED")
        self.assertIn(NODES[1], app("TeraGen")["amHostHttpAddress"])

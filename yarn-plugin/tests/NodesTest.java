import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.NodeLabel;
import org.apache.hadoop.yarn.api.records.ResourceOption;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeDecommissioningEvent;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeEvent;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeEventType;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeResourceUpdateEvent;
import org.junit.jupiter.api.Test;

/** Nodes that change, fall silent or leave. */
final class NodesTest extends Yarn {
  private void label(String node, String label) throws IOException {
    cluster
        .rm
        .getRMContext()
        .getNodeLabelManager()
        .replaceLabelsOnNode(
            Map.of(NodeId.newInstance(node, 0), label.isEmpty() ? Set.of() : Set.of(label)));
    cluster.rm.drainEvents();
  }

  @Test
  void aSharedLabelIsLentAndANewLabelLeavesTheMetricsWhole() throws Exception {
    site.put("yarn.node-labels.enabled", "true");
    startCapacity("root.queues=q", "root.q.capacity=100");
    cluster
        .rm
        .getRMContext()
        .getNodeLabelManager()
        .addToCluserNodeLabels(
            List.of(NodeLabel.newInstance("own", true), NodeLabel.newInstance("shared", false)));
    nodes(1, 1, 1);
    label("n2", "own");
    label("n3", "shared");
    Master master = unmanaged("q");
    master.allocate(any(3));
    pass(5);
    assertEquals(List.of("n1", "n3"), master.hosts());
    label("n1", "own");
    label("n3", "");
    cluster.rm.killApp(master.app.getApplicationId());
    cluster.rm.drainEvents();
    assertEquals(List.of(0L, 0L), List.of(root().getAllocatedMB(), root().getPendingMB()));
  }

  @Test
  void aSilentNodeGetsNothingUntilItIsHeard() throws Exception {
    site.put("yarn.scheduler.skip.node.multiplier", "1");
    site.put("yarn.resourcemanager.nodemanagers.heartbeat-interval-ms", "200");
    startFair("");
    nodes(1, 1);
    Master master = unmanaged("q");
    Thread.sleep(500);
    cluster.heartbeat(cluster.nodes.get(0));
    pass(1);
    master.allocate(any(2));
    assertEquals(List.of("n1"), master.hosts());
    cluster.heartbeat(cluster.nodes.get(1));
    assertEquals(List.of("n1", "n2"), master.hosts());
  }

  @Test
  void aContainerThatWasNeverCollectedIsAskedForAgain() throws Exception {
    startFair("");
    nodes(1);
    Master master = unmanaged("q");
    master.allocate(any(2));
    nodes(1);
    send(new RMNodeEvent(cluster.nodes.get(1).getNodeID(), RMNodeEventType.EXPIRE));
    nodes(1);
    assertEquals(List.of("n1", "n3"), master.hosts());
  }

  @Test
  void aNodeThatShrinksOrLeavesGetsNoMore() throws Exception {
    startFair("");
    nodes(2, 2);
    Master master = unmanaged("q");
    master.allocate(any(9));
    send(
        new RMNodeResourceUpdateEvent(
            cluster.nodes.get(0).getNodeID(), ResourceOption.newInstance(gib(1), -1)));
    send(new RMNodeDecommissioningEvent(cluster.nodes.get(1).getNodeID(), 600));
    cluster.heartbeat(cluster.nodes.get(1));
    assertEquals(4, master.hosts().size());
    master.release(4);
    assertEquals(List.of("n1"), master.hosts());
  }
}

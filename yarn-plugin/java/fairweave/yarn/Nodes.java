package fairweave.yarn;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.IntNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.Collection;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.NodeState;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.api.protocolrecords.NMContainerStatus;
import org.apache.hadoop.yarn.server.resourcemanager.nodelabels.RMNodeLabelsManager;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainerEventType;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerUtils;
import org.apache.hadoop.yarn.util.resource.Resources;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Keeps Rust up to date with the nodes.
 *
 * <p>Grants do not wait for a node's heartbeat, and Hadoop takes ten minutes to give a node up. So
 * one that has fallen silent is drained until it is heard again, as is one that is being
 * decommissioned.
 */
final class Nodes {
  private static final Logger LOG = LoggerFactory.getLogger(Nodes.class);

  private final FairweaveScheduler scheduler;
  private final Map<Integer, Node> byId = new HashMap<>();

  /** Of the nodes with no label, which are those that Hadoop's totals count. */
  private final Resource unlabelled = Resource.newInstance(0, 0);

  private int lastId;

  /** Silence is measured against this, so that a pause of the ResourceManager drains no node. */
  private long latestHeartbeat;

  Nodes(FairweaveScheduler scheduler) {
    this.scheduler = scheduler;
  }

  Node get(int id) {
    return byId.get(id);
  }

  void add(RMNode manager, List<NMContainerStatus> running, boolean nameHasPort) {
    Node node = new Node(++lastId, manager, nameHasPort, scheduler.containers);
    RMNodeLabelsManager labels = scheduler.context().getNodeLabelManager();
    labels.activateNode(node.getNodeID(), node.getTotalResource());
    node.updateLabels(labels.getLabelsOnNode(node.getNodeID()));
    if (state(node)) {
      byId.put(node.id, node);
      scheduler.getNodeTracker().addNode(node);
      count(node, 1);
      scheduler.recoverContainersOnNode(running, manager);
      scheduler.containers.adopt(node);
    }
  }

  /** False if Rust refuses the node, which is past a limit. */
  private boolean state(Node node) {
    ObjectNode json = Json.object().put("id", node.id).put("name", node.getNodeID().toString());
    json.put("host", node.getNodeName()).put("rack", node.getRackName());
    json.put("label", node.getPartition()).set("size", Json.of(node.getTotalResource()));
    try {
      RMNodeLabelsManager labels = scheduler.context().getNodeLabelManager();
      json.put(
          "exclusive",
          node.getPartition().isEmpty() || labels.isExclusiveNodeLabel(node.getPartition()));
      scheduler.bridge.call("node", json);
      return true;
    } catch (IOException | YarnException e) {
      LOG.error("The scheduler refuses {} as it now is: {}", node.getNodeID(), e.getMessage());
      return false;
    }
  }

  /** Has Hadoop change a node's size or label, if it knows the node, and then tells Rust. */
  void change(NodeId id, Consumer<Node> change) {
    Node node = scheduler.getSchedulerNode(id);
    if (node != null) {
      count(node, -1);
      change.accept(node);
      count(node, 1);
      state(node);
    }
  }

  void relabel(NodeId id, Set<String> labels) {
    change(
        id,
        node -> {
          // The tracker lists its nodes by partition.
          scheduler.getNodeTracker().removeNode(id);
          node.updateLabels(labels);
          scheduler.getNodeTracker().addNode(node);
        });
  }

  void remove(NodeId id) {
    Node node = scheduler.getSchedulerNode(id);
    if (node == null) {
      return;
    }
    // This comes first, so that Rust takes the containers as lost and ends their gangs.
    scheduler.bridge.must("removeNode", IntNode.valueOf(node.id));
    for (RMContainer container : node.getCopiedListOfRunningContainers()) {
      scheduler.containers.abort(
          container, SchedulerUtils.LOST_CONTAINER, RMContainerEventType.KILL);
      node.releaseContainer(container.getContainerId(), true);
    }
    count(node, -1);
    scheduler.context().getNodeLabelManager().deactivateNode(id);
    scheduler.getNodeTracker().removeNode(id);
    byId.remove(node.id);
  }

  private void count(Node node, int sign) {
    if (node.getPartition().isEmpty()) {
      Resources.multiplyAndAddTo(unlabelled, node.getTotalResource(), sign);
      publishFreeRoom();
    }
  }

  /** Hadoop's pages add this to what is allocated, to get the cluster's size. */
  void publishFreeRoom() {
    QueueMetrics root = scheduler.getRootQueueMetrics();
    if (root != null) {
      root.setAvailableResourcesToQueue(
          Resources.subtract(unlabelled, root.getAllocatedResources()));
    }
  }

  /** Follows a heartbeat that Hadoop has just taken. */
  void heard(RMNode manager) {
    Node node = scheduler.getSchedulerNode(manager.getNodeID());
    if (node != null) {
      latestHeartbeat = node.getLastHeartbeatMonotonicTime();
      if (node.drained != isLeaving(node)) {
        drain(Collections.singletonList(node));
      }
    }
  }

  /** Drains the nodes that have fallen silent. */
  void review() {
    for (Node node : byId.values()) {
      // It will report no ends, and an app must not wait for those to finish or to start a new
      // attempt.
      if (isSilent(node)) {
        for (RMContainer container : node.getCopiedListOfRunningContainers()) {
          if (container.completed()) {
            node.releaseContainer(container.getContainerId(), true);
          }
        }
      }
    }
    drain(byId.values());
  }

  private void drain(Collection<Node> nodes) {
    ArrayNode changes = Json.array();
    for (Node node : nodes) {
      if (node.drained != (isSilent(node) || isLeaving(node))) {
        node.drained = !node.drained;
        changes.addArray().add(node.id).add(node.drained);
        LOG.info("{} gets {}new containers", node.getNodeID(), node.drained ? "no " : "");
      }
    }
    if (changes.size() > 0) {
      scheduler.bridge.must("drain", changes);
    }
  }

  private boolean isSilent(Node node) {
    return latestHeartbeat - node.getLastHeartbeatMonotonicTime() > scheduler.longestSilence();
  }

  private static boolean isLeaving(Node node) {
    return node.getRMNode().getState() == NodeState.DECOMMISSIONING;
  }
}

package fairweave.yarn;

import java.util.ArrayList;
import com.fasterxml.jackson.databind.node.ArrayNode;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.NodeType;
import com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainerEventType;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerUtils;
import org.apache.hadoop.yarn.exceptions.YarnException;

/** Turns Rust's grants, notices and kills into Hadoop's, and tells Rust of each end. */
final class Containers {
  private static final Logger LOG = LoggerFactory.getLogger(Containers.class);
  private static final NodeType[] LOCALITIES = {
    NodeType.NODE_LOCAL, NodeType.RACK_LOCAL, NodeType.OFF_SWITCH
  };

  /** A container, for as long as it takes room on its node. */
  static final class Held {
    /** Its number in Rust. */
    final int id;

    final RMContainer container;

    /** That of its node when it was granted. Hadoop's metrics count it there until it ends. */
    final String partition;

    private Held(int id, RMContainer container, String partition) {
      this.id = id;
      this.container = container;
      this.partition = partition;
    }
  }

  private final FairweaveScheduler scheduler;

  /** By number. */
  private final List<Held> held = new ArrayList<>();

  private ArrayNode ended = Json.array();

  Containers(FairweaveScheduler scheduler) {
    this.scheduler = scheduler;
  }

  boolean hasNews() {
    return ended.size() > 0;
  }

  void writeNews(ObjectNode batch) {
    if (hasNews()) {
      batch.set("ended", ended);
      ended = Json.array();
    }
  }

  void hear(JsonNode reply) {
    JsonNode grants = reply.path("grants");
    for (int at = 0; at < grants.size(); at += 4) {
      Requests.Request request = scheduler.requests.get(grants.get(at).asLong());
      Node node = scheduler.nodes.get(grants.get(at + 1).asInt());
      RMContainer container =
          request.attempt.grant(request, node, LOCALITIES[grants.get(at + 3).asInt()]);
      node.allocateContainer(container);
      hold(grants.get(at + 2).asInt(), container, node);
      scheduler.requests.dropIfMet(request);
    }
    for (JsonNode notice : reply.path("notices")) {
      giveNotice(held.get(notice.get(0).asInt()).container, notice.get(1).asBoolean());
    }
    for (JsonNode kill : reply.path("kills")) {
      RMContainer container = held.get(kill.get(0).asInt()).container;
      if (kill.get(1).asBoolean()) {
        preempt(container);
      } else {
        abort(container, "Another container of its gang was lost", RMContainerEventType.KILL);
      }
    }
  }

  private void hold(int id, RMContainer container, Node node) {
    while (held.size() <= id) {
      held.add(null);
    }
    held.set(id, new Held(id, container, node.getPartition()));
    node.held.put(container.getContainer(), held.get(id));
  }

  /** Counts the containers that Hadoop has just recovered on a node. */
  void adopt(Node node) {
    for (RMContainer container : node.getCopiedListOfRunningContainers()) {
      App app = scheduler.apps.get(container.getApplicationAttemptId().getApplicationId());
      ObjectNode call = Json.object().put("app", app.id).put("node", node.id);
      call.put("master", container.isAMContainer());
      call.set("size", Json.of(container.getAllocatedResource()));
      try {
        hold(scheduler.bridge.call("adopt", call).asInt(), container, node);
      } catch (YarnException e) {
        LOG.error("{} cannot be recovered: {}", container.getContainerId(), e.getMessage());
        abort(container, "Not recovered: " + e.getMessage(), RMContainerEventType.KILL);
      }
    }
  }

  void giveNotice(RMContainer container, boolean hasNotice) {
    ContainerId id = container.getContainerId();
    Attempt attempt = scheduler.getCurrentAttemptForContainer(id);
    if (attempt != null && hasNotice && attempt.getRMContainer(id) != null) {
      attempt.noticed.add(id);
    } else if (attempt != null) {
      attempt.noticed.remove(id);
    }
  }

  void preempt(RMContainer container) {
    ContainerStatus status =
        SchedulerUtils.createPreemptedContainerStatus(
            container.getContainerId(), SchedulerUtils.PREEMPTED_CONTAINER);
    scheduler.completedContainer(container, status, RMContainerEventType.KILL);
  }

  /** Ends a container through no fault of its app. It may be null. */
  void abort(RMContainer container, String why, RMContainerEventType event) {
    if (container != null) {
      ContainerStatus status =
          SchedulerUtils.createAbnormalContainerStatus(container.getContainerId(), why);
      scheduler.completedContainer(container, status, event);
    }
  }

  /** Ends a container for its app. If it was launched, its room is free only once its node reports that. */
  void complete(RMContainer container, ContainerStatus status, RMContainerEventType event) {
    Node node = scheduler.getSchedulerNode(container.getNodeId());
    Attempt attempt = scheduler.getCurrentAttemptForContainer(container.getContainerId());
    if (node == null) {
      return;
    }
    // Hadoop asks again for a container that its app never collected.
    if (attempt != null
        && attempt.end(container, partitionOf(container, node), status, event)
        && container.getContainerRequest() != null) {
      scheduler.requests.touch(attempt, container.getAllocatedSchedulerKey());
    }
    node.releaseContainer(container.getContainerId(), false);
  }

  String partitionOf(RMContainer container, Node node) {
    Held entry = node.held.get(container.getContainer());
    return entry == null ? node.getPartition() : entry.partition;
  }

  /** Notes that a container's room is free. */
  void freed(Held container) {
    held.set(container.id, null);
    ended.add(container.id);
  }
}

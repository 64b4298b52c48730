package fairweave.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainerEventType;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.NodeType;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Turns Rust's grants, notices and kills into Hadoop's, and tells Rust of each end. */
final class Containers {
  private static final Logger LOG = LoggerFactory.getLogger(Containers.class);
  private static final NodeType[] LOCALITIES = {
    NodeType.NODE_LOCAL, NodeType.RACK_LOCAL, NodeType.OFF_SWITCH
  };

  private final FairweaveScheduler scheduler;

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
      NodeType locality = LOCALITIES[grants.get(at + 3).asInt()];
      node.allocateContainer(
          request.attempt.grant(grants.get(at + 2).asInt(), request, node, locality));
      scheduler.requests.countGrant(request);
    }
    for (JsonNode notice : reply.path("notices")) {
      giveNotice(find(notice), notice.get(2).asBoolean());
    }
    for (JsonNode kill : reply.path("kills")) {
      if (kill.get(2).asBoolean()) {
        preempt(find(kill));
      } else {
        abort(find(kill), "Another container of its gang was lost", RMContainerEventType.KILL);
      }
    }
  }

  /** By a list that starts with the numbers of its node and of itself. */
  private RMContainer find(JsonNode numbers) {
    return scheduler.nodes.get(numbers.get(0).asInt()).find(numbers.get(1).asInt());
  }

  /** Counts the containers that Hadoop has just recovered on a node. */
  void adopt(Node node) {
    for (RMContainer container : node.getCopiedListOfRunningContainers()) {
      App app = scheduler.apps.get(container.getApplicationAttemptId().getApplicationId());
      ObjectNode call = Json.object().put("app", app.id).put("node", node.id);
      call.put("master", container.isAMContainer());
      call.set("size", Json.of(container.getAllocatedResource()));
      try {
        node.adopt(container, scheduler.bridge.call("adopt", call).asInt());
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

  /**
   * Ends a container for its app. If it was launched, its room is free only once its node reports
   * that.
   */
  void complete(RMContainer container, ContainerStatus status, RMContainerEventType event) {
    Granted own = container instanceof Granted ? (Granted) container : null;
    Node node = own != null ? own.node : scheduler.getSchedulerNode(container.getNodeId());
    Attempt attempt =
        own != null
            ? own.app.getCurrentAppAttempt()
            : scheduler.getCurrentAttemptForContainer(container.getContainerId());
    if (node == null) {
      return;
    }
    // Hadoop asks again for a container that its app never collected.
    if (attempt != null
        && attempt.end(container, node.partitionOf(container), status, event)
        && container.getContainerRequest() != null) {
      scheduler.requests.touch(attempt, container.getAllocatedSchedulerKey());
    }
    node.releaseContainer(container.getContainerId(), false);
  }

  /** Notes that a container's room is free. */
  void freed(int id) {
    ended.add(id);
  }
}

package fairweave.yarn;

import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerExitStatus;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.UpdateContainerError;
import org.apache.hadoop.yarn.api.records.UpdateContainerRequest;
import org.apache.hadoop.yarn.server.resourcemanager.RMAuditLogger;
import org.apache.hadoop.yarn.server.resourcemanager.RMContext;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttempt;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainerEventType;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainerFinishedEvent;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainerState;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ContainerUpdates;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.NodeType;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerApplicationAttempt;
import org.apache.hadoop.yarn.server.scheduler.SchedulerRequestKey;

/** One attempt of an app. Hadoop's base class keeps its requests, containers and metrics. */
final class Attempt extends SchedulerApplicationAttempt {
  final App app;

  /** The requests that wait, or that have changed since Rust last heard. */
  final Map<SchedulerRequestKey, Requests.Request> requests = new HashMap<>();

  /** The containers that will be preempted unless they are released first. */
  final Set<ContainerId> noticed = ConcurrentHashMap.newKeySet();

  /** Why its queue refused a request, until its master is told. */
  String refusal;

  /** Why it waits, as its diagnostics last had it; null if it does not. */
  volatile String reason;

  private final RMAppAttempt owner;

  /** Hadoop has no way to read its own copy of this. */
  private final Set<String> masterBlacklist = new TreeSet<>();

  Attempt(ApplicationAttemptId id, App app, RMContext context) {
    super(id, app.getUser(), app.getQueue(), app.getQueue().getAbstractUsersManager(), context);
    this.app = app;
    owner = context.getRMApps().get(id.getApplicationId()).getCurrentAppAttempt();
  }

  /** True if a blacklist may have changed. */
  boolean blacklist(List<String> additions, List<String> removals) {
    List<String> added = additions == null ? Collections.emptyList() : additions;
    List<String> removed = removals == null ? Collections.emptyList() : removals;
    if (added.isEmpty() && removed.isEmpty()) {
      return false;
    }
    updateBlacklist(added, removed);
    if (isWaitingForAMContainer()) {
      masterBlacklist.addAll(added);
      removed.forEach(masterBlacklist::remove);
    }
    return true;
  }

  /** The hosts and racks that its master, or its other containers, must not use. */
  Set<String> avoided(boolean master) {
    return master ? masterBlacklist : getBlacklistedNodes();
  }

  /** Books a new container, for the app to collect. */
  RMContainer grant(int id, Requests.Request request, Node node, NodeType locality) {
    SchedulerRequestKey key = request.key;
    Container container =
        Container.newInstance(
            ContainerId.newContainerId(attemptId, getNewContainerId()),
            node.getNodeID(),
            node.getHttpAddress(),
            request.size,
            key.getPriority(),
            null);
    container.setAllocationRequestId(key.getAllocationRequestId());
    Granted granted = new Granted(id, container, request, node, rmContext);
    granted.setQueueName(getQueueName());
    writeLock.lock();
    try {
      if (request.master) {
        setAMResource(node.getPartition(), request.size);
        setAppAMNodePartitionName(node.getPartition());
        updateAMContainerDiagnostics(AMState.ASSIGNED, null);
        reason = null;
      }
      newlyAllocatedContainers.add(granted);
      liveContainers.put(container.getId(), granted);
      granted.setContainerRequest(appSchedulingInfo.allocate(locality, node, key, granted));
      attemptResourceUsage.incUsed(node.getPartition(), request.size);
      granted.handle(new RMContainerEvent(container.getId(), RMContainerEventType.START));
    } finally {
      writeLock.unlock();
    }
    recordContainerAllocationTime(granted.getCreationTime());
    audit(RMAuditLogger.AuditConstants.ALLOC_CONTAINER, container, node.getPartition());
    return granted;
  }

  /**
   * Takes a container off the books of the partition that it was charged to. False if it was not on
   * them.
   */
  boolean end(
      RMContainer container, String partition, ContainerStatus status, RMContainerEventType event) {
    ContainerId id = container.getContainerId();
    Resource size = container.getContainer().getResource();
    writeLock.lock();
    try {
      if (liveContainers.remove(id) == null) {
        return false;
      }
      if (container.getState() == RMContainerState.ALLOCATED) {
        newlyAllocatedContainers.remove(container);
      }
      container.handle(new RMContainerFinishedEvent(id, status, event));
      attemptResourceUsage.decUsed(partition, size);
      lastMemoryAggregateAllocationUpdateTime = -1;
    } finally {
      writeLock.unlock();
    }
    if (!noticed.isEmpty()) {
      noticed.remove(id);
    }
    QueueMetrics metrics = queue.getMetrics();
    metrics.releaseResources(partition, getUser(), 1, size);
    if (status.getExitStatus() == ContainerExitStatus.PREEMPTED) {
      long seconds = (container.getFinishTime() - container.getCreationTime()) / 1000;
      metrics.preemptContainer();
      metrics.updatePreemptedResources(size);
      metrics.updatePreemptedMemoryMBSeconds(size.getMemorySize() * seconds);
      metrics.updatePreemptedVcoreSeconds(size.getVirtualCores() * seconds);
    }
    audit(RMAuditLogger.AuditConstants.RELEASE_CONTAINER, container.getContainer(), partition);
    return true;
  }

  private void audit(String operation, Container container, String partition) {
    RMAuditLogger.logSuccess(
        getUser(),
        operation,
        "SchedulerApp",
        getApplicationId(),
        container.getId(),
        container.getResource(),
        getQueueName(),
        partition.isEmpty() ? null : partition);
  }

  /** Answers each request to change a running container with an error. */
  void refuse(ContainerUpdates updates) {
    for (List<UpdateContainerRequest> changes :
        Arrays.asList(
            updates.getIncreaseRequests(),
            updates.getDecreaseRequests(),
            updates.getPromotionRequests(),
            updates.getDemotionRequests())) {
      for (UpdateContainerRequest change : changes) {
        String why = "fairweave cannot change a running container; ask for a new one";
        addToUpdateContainerErrors(UpdateContainerError.newInstance(why, change));
      }
    }
  }

  /** Sets the diagnostics that Hadoop shows while it has none of its own. Null clears them. */
  void showReason(String now) {
    if (now != null || reason != null) {
      owner.updateAMLaunchDiagnostics(now);
    }
    reason = now;
  }
}

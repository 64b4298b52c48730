package fairweave.yarn;

import java.util.IdentityHashMap;
import java.util.Map;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerApplicationAttempt;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerNode;
import org.apache.hadoop.yarn.server.scheduler.SchedulerRequestKey;

/** One NodeManager. Rust keeps the reservations, so Hadoop's are never used. */
final class Node extends SchedulerNode {
  /** Its number in Rust. */
  final int id;

  /** Whether Rust has been told to grant nothing here. */
  boolean drained;

  private final Containers containers;

  /** The numbers in Rust of the containers that Hadoop recovered, and the node's partition then. */
  private final Map<RMContainer, Integer> recovered = new IdentityHashMap<>(0);

  private String recoveredIn;

  Node(int id, RMNode node, boolean nameHasPort, Containers containers) {
    super(node, nameHasPort, node.getNodeLabels());
    this.id = id;
    this.containers = containers;
  }

  void adopt(RMContainer container, int id) {
    recovered.put(container, id);
    recoveredIn = getPartition();
  }

  /** The partition in which Hadoop's metrics count one of its containers. */
  String partitionOf(RMContainer container) {
    if (container instanceof Granted) {
      return ((Granted) container).partition;
    }
    return recovered.containsKey(container) ? recoveredIn : getPartition();
  }

  /** Its number in Rust, or -1 if Rust refused it. */
  private int numberOf(RMContainer container) {
    return container instanceof Granted
        ? ((Granted) container).id
        : recovered.getOrDefault(container, -1);
  }

  RMContainer find(int id) {
    for (RMContainer container : getCopiedListOfRunningContainers()) {
      if (numberOf(container) == id) {
        return container;
      }
    }
    throw new IllegalStateException(getNodeID() + " has no container " + id);
  }

  @Override
  public synchronized void releaseContainer(ContainerId id, boolean releasedByNode) {
    RMContainer container = getContainer(id);
    int before = getNumContainers();
    super.releaseContainer(id, releasedByNode);
    if (getNumContainers() < before && numberOf(container) >= 0) {
      containers.freed(numberOf(container));
      if (!recovered.isEmpty()) {
        recovered.remove(container);
      }
    }
  }

  @Override
  public void reserveResource(
      SchedulerApplicationAttempt attempt, SchedulerRequestKey key, RMContainer container) {
    throw new UnsupportedOperationException("fairweave keeps its reservations itself");
  }

  @Override
  public void unreserveResource(SchedulerApplicationAttempt attempt) {
    throw new UnsupportedOperationException("fairweave keeps its reservations itself");
  }
}

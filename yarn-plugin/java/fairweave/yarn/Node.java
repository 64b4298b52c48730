package fairweave.yarn;

import org.apache.hadoop.yarn.api.records.Container;
import java.util.IdentityHashMap;
import java.util.Map;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerApplicationAttempt;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerNode;
import org.apache.hadoop.yarn.server.scheduler.SchedulerRequestKey;

/** One NodeManager. Rust keeps the reservations, so Hadoop's are never used. */
final class Node extends SchedulerNode {
  /** Its number in Rust. */
  final int id;

  final Map<Container, Containers.Held> held = new IdentityHashMap<>();

  /** Whether Rust has been told to grant nothing here. */
  boolean drained;

  private final Containers containers;

  Node(int id, RMNode node, boolean nameHasPort, Containers containers) {
    super(node, nameHasPort, node.getNodeLabels());
    this.id = id;
    this.containers = containers;
  }

  @Override
  protected synchronized void updateResourceForReleasedContainer(Container container) {
    super.updateResourceForReleasedContainer(container);
    Containers.Held entry = held.remove(container);
    if (entry != null) {
      containers.freed(entry);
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

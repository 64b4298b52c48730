package fairweave.yarn;

import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.server.resourcemanager.RMContext;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainerImpl;

/**
 * A container that fairweave granted. It carries what its end will need, which saves looking that
 * up.
 */
final class Granted extends RMContainerImpl {
  /** Its number in Rust. */
  final int id;

  final App app;
  final Node node;

  /** That of its node when it was granted. Hadoop's metrics count it there until it ends. */
  final String partition;

  Granted(int id, Container container, Requests.Request request, Node node, RMContext context) {
    // Hadoop takes what waits off the partition that a container names, so it names the request's.
    super(
        container,
        request.key,
        request.attempt.getApplicationAttemptId(),
        node.getNodeID(),
        request.attempt.getUser(),
        context,
        request.label);
    this.id = id;
    this.node = node;
    app = request.attempt.app;
    partition = node.getPartition();
  }
}

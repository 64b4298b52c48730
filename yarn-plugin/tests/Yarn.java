import java.lang.reflect.UndeclaredThrowableException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateRequest;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.protocolrecords.RegisterApplicationMasterResponse;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerState;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.event.Event;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.api.records.NodeHealthStatus;
import org.apache.hadoop.yarn.server.api.records.NodeStatus;
import org.apache.hadoop.yarn.server.resourcemanager.MockAM;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeStatusEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.apache.hadoop.yarn.util.Records;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.io.TempDir;

/**
 * A ResourceManager in this process, with fairweave as its scheduler. Tests play its nodes and
 * masters.
 */
abstract class Yarn {
  static final List<String> GROUPS = List.of("staff");
  static final String CAPACITY = "yarn.scheduler.capacity.";

  @TempDir Path folder;
  final Map<String, String> site =
      new HashMap<>(Map.of(Cluster.AT_ONCE, "true", "yarn.scheduler.skip.node.multiplier", "7200"));
  Cluster cluster;
  long now = System.currentTimeMillis() + 60_000;

  @AfterEach
  void stop() {
    cluster.close();
  }

  void startFair(String queues) throws Exception {
    String common = "<queueMaxAMShareDefault>-1</queueMaxAMShareDefault>";
    Files.writeString(
        folder.resolve("fair-scheduler.xml"), "<allocations>" + common + queues + "</allocations>");
    start();
  }

  /** Each setting is a key, without Capacity's prefix, and its value. */
  void startCapacity(String... settings) throws Exception {
    Map<String, String> keys = new HashMap<>(Map.of(CAPACITY + "maximum-am-resource-percent", "1"));
    for (String setting : settings) {
      keys.put(CAPACITY + setting.split("=")[0], setting.split("=")[1]);
    }
    Churn.write(folder.resolve("capacity-scheduler.xml"), "", keys);
    start();
  }

  private void start() throws Exception {
    Churn.write(folder.resolve("yarn-site.xml"), "", site);
    cluster = new Cluster(folder, Cluster.FAIRWEAVE);
    cluster.scheduler.setClock(() -> now);
  }

  /** Lets virtual time pass. */
  void pass(int seconds) {
    for (int i = 0; i < seconds; i++) {
      now += 1000;
      cluster.scheduler.update();
      cluster.rm.drainEvents();
    }
  }

  static Resource gib(int count) {
    return Resource.newInstance(1024L * count, count);
  }

  /** Adds n1, n2 and so on. The first two are in the rack /r1, and the others in /r2. */
  void nodes(int... gibs) throws Exception {
    for (int size : gibs) {
      int number = cluster.nodes.size() + 1;
      cluster.addNode("n" + number, number <= 2 ? "/r1" : "/r2", gib(size));
    }
  }

  /** Has a node report that a container runs, or has ended. */
  void report(ContainerId id, NodeId node, ContainerState state) {
    List<ContainerStatus> statuses = List.of(ContainerStatus.newInstance(id, state, "", 1));
    NodeHealthStatus health = NodeHealthStatus.newInstance(true, "", now);
    send(
        new RMNodeStatusEvent(
            node, NodeStatus.newInstance(node, 0, statuses, List.of(), health, null, null, null)));
  }

  void send(Event<?> event) {
    cluster.rm.getRMContext().getDispatcher().getEventHandler().handle(event);
    cluster.rm.drainEvents();
  }

  /** Its master takes 1 GiB. */
  RMApp submit(String queue, Consumer<ApplicationSubmissionContext> change) throws Exception {
    ApplicationSubmissionContext app = Records.newRecord(ApplicationSubmissionContext.class);
    app.setQueue(queue);
    app.setResource(gib(1));
    change.accept(app);
    try {
      return cluster.submit(app, "ann", GROUPS);
    } catch (UndeclaredThrowableException e) {
      throw (YarnException) e.getCause();
    }
  }

  Master launch(String queue) throws Exception {
    return new Master(submit(queue, app -> {}));
  }

  /** It has no master on any node. */
  Master unmanaged(String queue) throws Exception {
    return new Master(submit(queue, app -> app.setUnmanagedAM(true)));
  }

  static ResourceRequest ask(String place, int count, int gibs) {
    return ResourceRequest.newInstance(Priority.newInstance(1), place, gib(gibs), count);
  }

  static ResourceRequest any(int count) {
    return ask(ResourceRequest.ANY, count, 1);
  }

  QueueMetrics root() {
    return cluster.scheduler.getRootQueueMetrics();
  }

  /** The registered master of an app's present attempt. */
  final class Master {
    final RMApp app;
    final MockAM protocol;
    final RegisterApplicationMasterResponse registration;
    final List<Container> running = new ArrayList<>();
    final List<ContainerStatus> ended = new ArrayList<>();

    Master(RMApp app) throws Exception {
      this.app = app;
      ApplicationAttemptId id = app.getCurrentAppAttempt().getAppAttemptId();
      if (app.getApplicationSubmissionContext().getUnmanagedAM()) {
        protocol =
            new MockAM(cluster.rm.getRMContext(), cluster.rm.getApplicationMasterService(), id);
      } else {
        protocol = cluster.rm.sendAMLaunched(id);
      }
      registration = protocol.registerAppAttempt();
      cluster.rm.drainEvents();
    }

    AllocateResponse allocate(ResourceRequest... asks) throws Exception {
      return allocate(AllocateRequest.newBuilder().askList(List.of(asks)).build());
    }

    AllocateResponse allocate(AllocateRequest request) throws Exception {
      AllocateResponse reply = protocol.allocate(request);
      cluster.rm.drainEvents();
      running.addAll(reply.getAllocatedContainers());
      for (ContainerStatus status : reply.getCompletedContainersStatuses()) {
        running.removeIf(container -> container.getId().equals(status.getContainerId()));
        ended.add(status);
      }
      return reply;
    }

    void release(int count) throws Exception {
      List<ContainerId> ids = running.stream().limit(count).map(Container::getId).toList();
      allocate(AllocateRequest.newBuilder().releaseList(ids).build());
    }

    /** Those of its containers after one more call, sorted. */
    List<String> hosts() throws Exception {
      allocate();
      return running.stream().map(container -> container.getNodeId().getHost()).sorted().toList();
    }
  }
}

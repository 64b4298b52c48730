import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.event.*;
import org.apache.hadoop.yarn.server.resourcemanager.MockAM;
import org.apache.hadoop.yarn.server.resourcemanager.RMContextImpl;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.*;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.*;

/**
 * The churn benchmark of docs/performance.md on Hadoop, at its best: no RPC, logs, tokens, app events
 * or waiting for heartbeats. Only a node with free room heartbeats, until it is full.
 */
public final class Churn {
  private static final int PER_NODE = 32, PARENTS = 10, BATCH = 1000, BACKLOG = 1_000_000, WARM_UP_SECONDS = 25;
  private static final long UPDATE_NANOS = 500_000_000;
  private static final Resource CONTAINER = Resource.newInstance(2048, 1);

  private final Cluster cluster;
  private final List<List<RMContainer>> inboxes = new ArrayList<>();
  private final List<RMContainer> running = new ArrayList<>();
  private final Random random = new Random(1);
  private long lastUpdate;

  public static void main(String[] args) throws Exception {
    int nodes = Integer.parseInt(args[1]), queues = Integer.parseInt(args[2]), apps = Integer.parseInt(args[3]);
    double seconds = Double.parseDouble(args[4]);
    Path dir = Files.createTempDirectory("churn");
    if (args[0].equals("fair")) writeFair(dir, queues); else writeCapacity(dir, queues);
    Churn churn = new Churn(new Cluster(dir));
    churn.fill(nodes, queues, apps);
    churn.run(WARM_UP_SECONDS);
    System.out.printf("%.0f%n", churn.run(seconds));
    System.exit(0);
  }

  private Churn(Cluster cluster) { this.cluster = cluster; }

  @SuppressWarnings("unchecked")
  private void fill(int nodes, int queues, int apps) throws Exception {
    for (int i = 0; i < nodes; i++) {
      cluster.addNode("n" + i, "/r" + i / 40, Resource.newInstance(2048 * PER_NODE, PER_NODE));
    }
    List<RMApp> submitted = new ArrayList<>();
    for (int i = 0; i < apps; i++) {
      submitted.add(cluster.submit("a" + i, "u" + i % queues, List.of("g"), leaf(i % queues), 0, CONTAINER));
    }
    cluster.scheduler.update();
    for (RMNode node : cluster.nodes) cluster.heartbeat(node);
    cluster.rm.drainEvents();
    Field granted = SchedulerApplicationAttempt.class.getDeclaredField("newlyAllocatedContainers");
    granted.setAccessible(true);
    for (RMApp app : submitted) {
      ApplicationAttemptId attempt = app.getCurrentAppAttempt().getAppAttemptId();
      MockAM master = cluster.rm.sendAMLaunched(attempt);
      master.registerAppAttempt(false);
      master.allocate(List.of(ResourceRequest.newInstance(Priority.newInstance(1), "*", CONTAINER, BACKLOG)), List.of());
      inboxes.add((List<RMContainer>) granted.get(cluster.scheduler.getApplicationAttempt(attempt)));
    }
    cluster.rm.drainEvents();
    Method setDispatcher = RMContextImpl.class.getDeclaredMethod("setDispatcher", Dispatcher.class);
    setDispatcher.setAccessible(true);
    setDispatcher.invoke(cluster.rm.getRMContext(), new Dispatcher() {
      @Override public EventHandler<Event> getEventHandler() { return event -> {}; }
      @Override public void register(Class<? extends Enum> type, EventHandler handler) {}
    });
    cluster.scheduler.update();
    refill(cluster.nodes, nodes * PER_NODE - apps);
  }

  private double run(double seconds) {
    long start = System.nanoTime(), granted = 0;
    while (System.nanoTime() - start < seconds * 1e9) {
      Set<RMNode> freed = new LinkedHashSet<>();
      for (int i = 0; i < BATCH; i++) {
        Collections.swap(running, random.nextInt(running.size()), running.size() - 1);
        RMContainer done = running.remove(running.size() - 1);
        ContainerStatus status = ContainerStatus.newInstance(done.getContainerId(), ContainerState.COMPLETE, "", 0);
        cluster.scheduler.completedContainer(done, status, RMContainerEventType.KILL);
        freed.add(cluster.scheduler.getSchedulerNode(done.getAllocatedNode()).getRMNode());
      }
      refill(freed, BATCH);
      granted += BATCH;
    }
    return granted / ((System.nanoTime() - start) / 1e9);
  }

  private void refill(Collection<RMNode> nodes, int expected) {
    for (RMNode node : nodes) {
      SchedulerNode state = cluster.scheduler.getSchedulerNode(node.getNodeID());
      for (int tries = 0; state.getNumContainers() < PER_NODE; tries++) {
        if (tries > 100) throw new IllegalStateException("no grant on " + node);
        if (System.nanoTime() - lastUpdate > UPDATE_NANOS) {
          cluster.scheduler.update();
          lastUpdate = System.nanoTime();
        }
        cluster.heartbeat(node);
      }
    }
    int before = running.size();
    for (List<RMContainer> inbox : inboxes) {
      running.addAll(inbox);
      inbox.clear();
    }
    if (running.size() - before != expected) throw new IllegalStateException("granted " + (running.size() - before));
  }

  private static String leaf(int i) { return "root.p" + i % PARENTS + ".q" + i; }

  private static void writeFair(Path dir, int queues) throws Exception {
    StringBuilder xml = new StringBuilder("<allocations><queueMaxAMShareDefault>-1</queueMaxAMShareDefault>"
        + "<defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>");
    for (int p = 0; p < PARENTS; p++) {
      xml.append("<queue name='p" + p + "'>");
      for (int q = p; q < queues; q += PARENTS) xml.append("<queue name='q" + q + "'/>");
      xml.append("</queue>");
    }
    Files.writeString(dir.resolve("fair-scheduler.xml"), xml + "</allocations>");
    // assignmultiple stays off: its last, failing try visits every app, which is far slower.
  }

  private static void writeCapacity(Path dir, int queues) throws Exception {
    Map<String, String> keys = new HashMap<>(Map.of(
        "resource-calculator", "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
        "maximum-am-resource-percent", "1", "maximum-applications", "1000000",
        "per-node-heartbeat.maximum-offswitch-assignments", "" + PER_NODE));
    for (int q = 0; q < queues; q++) {
      String parent = "root.p" + q % PARENTS;
      if (q < PARENTS) keys.merge("root.queues", "p" + q, (a, b) -> a + "," + b);
      keys.merge(parent + ".queues", "q" + q, (a, b) -> a + "," + b);
      keys.put(parent + ".capacity", "1w");
      keys.put(leaf(q) + ".capacity", "1w");
      keys.put(leaf(q) + ".user-limit-factor", "-1");
      keys.put(leaf(q) + ".ordering-policy", "fair");
    }
    write(dir.resolve("capacity-scheduler.xml"), "yarn.scheduler.capacity.", keys);
  }

  private static void write(Path file, String prefix, Map<String, String> keys) throws Exception {
    StringBuilder xml = new StringBuilder("<configuration>");
    keys.forEach((k, v) -> xml.append("<property><name>" + prefix + k + "</name><value>" + v + "</value></property>"));
    Files.writeString(file, xml + "</configuration>");
  }
}

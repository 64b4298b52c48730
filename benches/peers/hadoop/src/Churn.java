import java.lang.reflect.Field;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import java.util.concurrent.locks.LockSupport;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.*;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.*;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.DecidesNothing;

/**
 * The churn benchmark of docs/performance.md on Hadoop, at its best: no RPC, logs, tokens, app events
 * or waiting for heartbeats. Only a node with free room heartbeats, until it is full. The options:
 * "collected": containers count as handed to their apps, so that Hadoop does not ask again at each end.
 * "singly": a node heartbeats after each end, not after a thousand.
 * "wait": prints the time from a request to its grant, in place of the rate.
 */
public final class Churn {
  private static final int PER_NODE = 32, PARENTS = 10, BATCH = 1000, BACKLOG = 1_000_000, WARM_UP_SECONDS = 15;
  private static final long UPDATE_NANOS = 500_000_000;
  private static final Resource CONTAINER = Resource.newInstance(2048, 1);

  private final Cluster cluster;
  private final List<List<RMContainer>> inboxes = new ArrayList<>();
  private final List<RMContainer> running = new ArrayList<>();
  private final Random random = new Random(1);
  private final boolean collected, singly;
  private ApplicationAttemptId probe;
  private long lastUpdate;

  public static void main(String[] args) throws Exception {
    Cluster.haltOnErrors();
    int nodes = Integer.parseInt(args[1]), queues = Integer.parseInt(args[2]), apps = Integer.parseInt(args[3]);
    double seconds = Double.parseDouble(args[4]);
    List<String> options = List.of(args).subList(5, args.length);
    boolean measuresWait = options.contains("wait");
    Path dir = Files.createTempDirectory("churn");
    if (args[0].equals("capacity")) writeCapacity(dir, queues); else writeFair(dir, queues, measuresWait);
    // A full node sends no heartbeat here, and must not count as lost for that.
    write(dir.resolve("yarn-site.xml"), "", Map.of("yarn.scheduler.skip.node.multiplier", "7200"));
    String scheduler = Map.of("fairweave", Cluster.FAIRWEAVE, "nothing", DecidesNothing.class.getName()).get(args[0]);
    Churn churn = new Churn(new Cluster(dir, scheduler), options.contains("collected"), options.contains("singly"));
    churn.fill(nodes, queues, apps, measuresWait);
    churn.run(WARM_UP_SECONDS);
    if (measuresWait && args[0].equals("fairweave")) {
      // This is its default, but the first app would have filled the cluster alone.
      Field atOnce = churn.cluster.scheduler.getClass().getDeclaredField("grantsAtOnce");
      atOnce.setAccessible(true);
      atOnce.set(churn.cluster.scheduler, true);
    }
    if (measuresWait) churn.measureWait(seconds); else System.out.printf("%.0f%n", churn.run(seconds));
    System.exit(0);
  }

  private Churn(Cluster cluster, boolean collected, boolean singly) {
    this.cluster = cluster;
    this.collected = collected;
    this.singly = singly;
  }

  private void fill(int nodes, int queues, int apps, boolean probes) throws Exception {
    for (int i = 0; i < nodes; i++) {
      cluster.addNode("n" + i, "/r" + i / 40, Resource.newInstance(2048 * PER_NODE, PER_NODE));
    }
    List<RMApp> submitted = new ArrayList<>();
    for (int i = 0; i < apps; i++) {
      submitted.add(cluster.submit("a" + i, "u" + i % queues, List.of("g"), leaf(i % queues), 0, CONTAINER));
    }
    RMApp prober = probes ? cluster.submit("probe", "u", List.of("g"), "root.probe", 0, CONTAINER) : null;
    cluster.scheduler.update();
    for (RMNode node : cluster.nodes) cluster.heartbeat(node);
    cluster.rm.drainEvents();
    if (probes) {
      probe = prober.getCurrentAppAttempt().getAppAttemptId();
      cluster.launch(prober);
    }
    for (RMApp app : submitted) {
      var backlog = ResourceRequest.newInstance(Priority.newInstance(1), "*", CONTAINER, BACKLOG);
      cluster.launch(app).allocate(List.of(backlog), List.of());
      inboxes.add(cluster.inboxOf(app));
    }
    cluster.silence();
    cluster.scheduler.update();
    refill(cluster.nodes, nodes * PER_NODE - apps - (probes ? 1 : 0));
  }

  private double run(double seconds) {
    long start = System.nanoTime(), granted = 0;
    while (System.nanoTime() - start < seconds * 1e9) {
      Set<RMNode> freed = new LinkedHashSet<>();
      for (int i = 0; i < BATCH; i++) {
        RMNode node = endOne();
        if (singly) refill(node); else freed.add(node);
      }
      refill(freed, BATCH);
      granted += BATCH;
    }
    return granted / ((System.nanoTime() - start) / 1e9);
  }

  /** Ends a container that is drawn at random, and gives its node. */
  private RMNode endOne() {
    Collections.swap(running, random.nextInt(running.size()), running.size() - 1);
    RMContainer done = running.remove(running.size() - 1);
    return cluster.end(done, collected);
  }

  private void refill(RMNode node) {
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

  private void refill(Collection<RMNode> nodes, int expected) {
    nodes.forEach(this::refill);
    int granted = collect();
    if (granted != expected) throw new IllegalStateException("granted " + granted);
  }

  private synchronized int collect() {
    int before = running.size();
    for (List<RMContainer> inbox : inboxes) {
      running.addAll(inbox);
      inbox.clear();
    }
    return running.size() - before;
  }

  /**
   * The cluster stays full, and as many containers end each second as there are nodes. An app in a
   * queue of its own asks for one container at a time, and releases it once it has it.
   */
  private void measureWait(double seconds) {
    long start = System.nanoTime(), pause = 1_000_000_000L / cluster.nodes.size();
    Thread ends = new Thread(() -> {
      for (long beat = 0; ; beat++) {
        LockSupport.parkNanos(start + beat * pause - System.nanoTime());
        refill(endOne());
        refill(cluster.nodes.get((int) (beat % cluster.nodes.size())));
        if (beat % BATCH == 0) collect();
      }
    });
    ends.setUncaughtExceptionHandler(Thread.currentThread().getUncaughtExceptionHandler());
    ends.start();
    var attempt = cluster.scheduler.getApplicationAttempt(probe);
    List<Long> waits = new ArrayList<>();
    while (System.nanoTime() - start < seconds * 1e9) {
      var one = ResourceRequest.newInstance(Priority.newInstance(1), "*", CONTAINER, 1);
      long asked = System.nanoTime();
      List<Container> granted = allocate(List.of(one), List.of());
      while (attempt.getLiveContainers().size() < 2) LockSupport.parkNanos(10_000);
      waits.add(System.nanoTime() - asked);
      allocate(List.of(), List.of((granted.isEmpty() ? allocate(List.of(), List.of()) : granted).get(0).getId()));
      LockSupport.parkNanos(5_000_000 + random.nextInt(5_000_000));
    }
    Collections.sort(waits);
    System.out.printf("%d requests: median %.2f ms, p99 %.2f ms%n", waits.size(),
        waits.get(waits.size() / 2) / 1e6, waits.get(waits.size() * 99 / 100) / 1e6);
  }

  private synchronized List<Container> allocate(List<ResourceRequest> asks, List<ContainerId> releases) {
    return cluster.scheduler.allocate(probe, asks, null, releases, null, null, new ContainerUpdates()).getContainers();
  }

  private static String leaf(int i) { return "root.p" + i % PARENTS + ".q" + i; }

  private static void writeFair(Path dir, int queues, boolean probes) throws Exception {
    StringBuilder xml = new StringBuilder("<allocations><queueMaxAMShareDefault>-1</queueMaxAMShareDefault>"
        + "<defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>");
    for (int p = 0; p < PARENTS; p++) {
      xml.append("<queue name='p" + p + "'>");
      for (int q = p; q < queues; q += PARENTS) xml.append("<queue name='q" + q + "'/>");
      xml.append("</queue>");
    }
    Files.writeString(dir.resolve("fair-scheduler.xml"), xml + (probes ? "<queue name='probe'/>" : "") + "</allocations>");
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

  static void write(Path file, String prefix, Map<String, String> keys) throws Exception {
    StringBuilder xml = new StringBuilder("<configuration>");
    keys.forEach((k, v) -> xml.append("<property><name>" + prefix + k + "</name><value>" + v + "</value></property>"));
    Files.writeString(file, xml + "</configuration>");
  }
}

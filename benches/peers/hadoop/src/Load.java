import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.*;

/**
 * Runs a load of ../../loads.py on Hadoop, at its best, as Churn does. A heartbeat that grants nothing
 * visits every app. So a node heartbeats only while a size that waits fits on it, and a reserved node
 * only after an end. It prints the percentages of memory and vcores in use, and the grants per second.
 */
public final class Load {
  private static final int BATCH = 1000, WARM_UP_SECONDS = 20;
  private static final long UPDATE_NANOS = 500_000_000;
  private static final Resource MASTER = Resource.newInstance(2048, 1);

  private record Size(long memory, int vcores) {}
  private record Request(int tick, int app, int count, Size size, int run) {}

  private final Cluster cluster;
  private final List<SchedulerNode> nodes = new ArrayList<>();
  private final List<RMApp> apps = new ArrayList<>();
  private final List<List<RMContainer>> inboxes = new ArrayList<>();
  private final List<Request> requests = new ArrayList<>();
  private final Map<Size, Long> waiting = new HashMap<>();
  private final List<RMContainer> endless = new ArrayList<>();
  private final Map<Integer, List<RMContainer>> ends = new HashMap<>();
  private final Random random = new Random(1);
  private int asked, nextNode;
  private long lastUpdate;

  public static void main(String[] args) throws Exception {
    Cluster.haltOnErrors();
    new Load(Path.of(args[0])).run(Double.parseDouble(args[1]));
    System.exit(0);
  }

  private Load(Path dir) throws Exception {
    cluster = new Cluster(dir, null);
    for (String line : Files.readAllLines(dir.resolve("load.txt"))) {
      String[] words = line.split(" ");
      if (words[0].equals("app")) {
        apps.add(cluster.submit("a" + apps.size(), "u" + apps.size(), List.of("g"), words[1], 0, MASTER));
        continue;
      }
      int[] n = Arrays.stream(words).skip(1).mapToInt(Integer::parseInt).toArray();
      if (words[0].equals("node")) {
        RMNode node = cluster.addNode("n" + nodes.size(), "/r" + nodes.size() / 40, Resource.newInstance(n[0], n[1]));
        nodes.add(cluster.scheduler.getSchedulerNode(node.getNodeID()));
      } else {
        requests.add(new Request(n[0], n[1], n[2], new Size(n[3], n[4]), n[5]));
      }
    }
    cluster.scheduler.update();
    for (int i = 0; i < apps.size(); i++) cluster.heartbeat(cluster.nodes.get(i % nodes.size()));
    cluster.rm.drainEvents();
    for (RMApp app : apps) {
      cluster.launch(app);
      inboxes.add(cluster.inboxOf(app));
    }
    cluster.silence();
  }

  /** A load with an end is measured over its second half. */
  private void run(double seconds) {
    int last = requests.get(requests.size() - 1).tick, tick = 0;
    QueueMetrics root = cluster.scheduler.getRootQueueMetrics();
    Resource total = cluster.scheduler.getClusterResource();
    step(tick++);
    for (boolean warm : new boolean[] {false, true}) {
      double start = System.nanoTime(), memory = 0, vcores = 0, grants = 0, ticks = 0;
      while (last > 0 ? tick <= (warm ? last : last / 2)
          : System.nanoTime() - start < (warm ? seconds : WARM_UP_SECONDS) * 1e9) {
        grants += step(tick++);
        memory += root.getAllocatedMB();
        vcores += root.getAllocatedVirtualCores();
        ticks++;
      }
      System.out.printf(Locale.ROOT, "%.1f %.1f %.0f%n", 100 * memory / ticks / total.getMemorySize(),
          100 * vcores / ticks / total.getVirtualCores(), grants * 1e9 / (System.nanoTime() - start));
    }
  }

  /** One tick. It gives the number of grants. */
  private int step(int tick) {
    Set<RMNode> freed = new HashSet<>();
    for (RMContainer done : Objects.requireNonNullElse(ends.remove(tick), List.<RMContainer>of())) {
      freed.add(cluster.end(done, true));
    }
    for (int i = 0; i < BATCH && !endless.isEmpty(); i++) {
      Collections.swap(endless, random.nextInt(endless.size()), endless.size() - 1);
      freed.add(cluster.end(endless.remove(endless.size() - 1), true));
    }
    int before = asked;
    while (asked < requests.size() && requests.get(asked).tick == tick) ask(asked++);
    // Fair learns of new demand only at an update.
    if (asked > before || System.nanoTime() - lastUpdate > UPDATE_NANOS) {
      cluster.scheduler.update();
      lastUpdate = System.nanoTime();
    }
    for (int i = 0; i < nodes.size() && !waiting.isEmpty(); i++) {
      SchedulerNode node = nodes.get(nextNode++ % nodes.size());
      if (freed.contains(node.getRMNode()) || !isRightlyReserved(node)) fill(node);
    }
    return collect(tick);
  }

  /** Fair drops a reservation whose request was met elsewhere only at the node's next heartbeat. */
  private boolean isRightlyReserved(SchedulerNode node) {
    RMContainer reserved = node.getReservedContainer();
    return reserved != null && cluster.scheduler.getApplicationAttempt(reserved.getApplicationAttemptId())
        .getOutstandingAsksCount(reserved.getReservedSchedulerKey()) > 0;
  }

  private void ask(int number) {
    Request request = requests.get(number);
    Resource size = Resource.newInstance(request.size.memory, request.size.vcores);
    var ask = ResourceRequest.newInstance(Priority.newInstance(1), "*", size, request.count);
    ask.setAllocationRequestId(number);
    cluster.scheduler.allocate(apps.get(request.app).getCurrentAppAttempt().getAppAttemptId(),
        List.of(ask), null, List.of(), null, null, new ContainerUpdates());
    waiting.merge(request.size, (long) request.count, Long::sum);
  }

  private void fill(SchedulerNode node) {
    for (Size free = freeOn(node); couldTakeMore(free); free = freeOn(node)) {
      cluster.heartbeat(node.getRMNode());
      Size left = freeOn(node);
      if (left.equals(free)) return;
      waiting.compute(new Size(free.memory - left.memory, free.vcores - left.vcores), (size, n) -> n > 1 ? n - 1 : null);
    }
  }

  private static Size freeOn(SchedulerNode node) {
    return new Size(node.getUnallocatedResource().getMemorySize(), node.getUnallocatedResource().getVirtualCores());
  }

  private boolean couldTakeMore(Size free) {
    if (free.memory == 0 || free.vcores == 0) return false;
    for (Size size : waiting.keySet()) {
      if (size.memory <= free.memory && size.vcores <= free.vcores) return true;
    }
    return false;
  }

  private int collect(int tick) {
    int granted = 0;
    for (List<RMContainer> inbox : inboxes) {
      for (RMContainer container : inbox) {
        int run = requests.get((int) container.getContainer().getAllocationRequestId()).run;
        (run == 0 ? endless : ends.computeIfAbsent(tick + run, at -> new ArrayList<>())).add(container);
      }
      granted += inbox.size();
      inbox.clear();
    }
    return granted;
  }
}

package fairweave.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.MissingNode;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentSkipListMap;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.QueueACL;
import org.apache.hadoop.yarn.api.records.QueueInfo;
import org.apache.hadoop.yarn.api.records.QueueState;
import org.apache.hadoop.yarn.api.records.QueueStatistics;
import org.apache.hadoop.yarn.api.records.QueueUserACLInfo;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.AbstractUsersManager;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ActiveUsersManager;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.Queue;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerApplicationAttempt;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CSQueueMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FSQueueMetrics;
import org.apache.hadoop.yarn.util.Records;
import org.apache.hadoop.yarn.util.resource.Resources;

/**
 * One queue as Hadoop sees it: its metrics, and what Rust last said of it. Hadoop reads it under
 * locks of its own, so nothing that is read here takes the scheduler's.
 */
final class QueueView implements Queue {
  final QueueView parent;
  final Map<String, QueueView> children = new ConcurrentSkipListMap<>();

  /** The fields that src/queues.rs lists. */
  volatile JsonNode settings;

  /** The fields of Rust's QueueStatus. */
  volatile JsonNode status = MissingNode.getInstance();

  private final Queues queues;
  private final String path;
  private final QueueMetrics metrics;
  private final ActiveUsersManager users;

  QueueView(Queues queues, QueueView parent, JsonNode settings) {
    this.queues = queues;
    this.parent = parent;
    this.settings = settings;
    path = settings.get("path").asText();
    metrics = queues.metricsOf(path, parent);
    users = new ActiveUsersManager(metrics);
  }

  /** One of its amounts on the nodes with no label. */
  Resource amount(String name) {
    return Json.resource(status.path("partitions").path(0).path(name));
  }

  /** The part that one amount is of another, by memory. */
  static float part(Resource amount, Resource whole) {
    return whole.getMemorySize() == 0 ? 0 : (float) amount.getMemorySize() / whole.getMemorySize();
  }

  /** The part that an amount is of the nodes with no label. */
  float absolute(Resource amount) {
    return part(amount, queues.root().amount("max"));
  }

  /** The part that one of its amounts is of its parent's. */
  float relative(String name) {
    return parent == null ? 1 : part(amount(name), parent.amount(name));
  }

  String shortName() {
    return path.substring(path.lastIndexOf('.') + 1);
  }

  boolean isLeaf() {
    return settings.get("leaf").asBoolean();
  }

  QueueState state() {
    return settings.get("open").asBoolean() ? QueueState.RUNNING : QueueState.STOPPED;
  }

  int maxRunningApps() {
    return (int)
        Math.min(settings.get("maxRunningApps").asLong(Integer.MAX_VALUE), Integer.MAX_VALUE);
  }

  /** Sets the gauges that the stock scheduler of the same file has. */
  void publishMetrics() {
    Resource used = amount("used");
    if (parent != null) {
      Resource room = Resources.subtractNonNegative(amount("max"), used);
      QueueView root = queues.root();
      metrics.setAvailableResourcesToQueue(
          Resources.componentwiseMin(
              room, Resources.subtractNonNegative(root.amount("max"), root.amount("used"))));
    }
    if (metrics instanceof FSQueueMetrics) {
      FSQueueMetrics fair = (FSQueueMetrics) metrics;
      fair.setFairShare(amount("fair_share"));
      fair.setSteadyFairShare(amount("steady_share"));
      fair.setMinShare(amount("guarantee"));
      fair.setMaxShare(amount("max"));
      fair.setMaxApps(maxRunningApps());
      fair.setSchedulingPolicy(status.path("policy").asText());
    } else {
      CSQueueMetrics capacity = (CSQueueMetrics) metrics;
      Resource guarantee = amount("guarantee");
      capacity.setGuaranteedResources("", guarantee);
      capacity.setMaxCapacityResources("", amount("max"));
      capacity.setGuaranteedCapacities("", relative("guarantee"), absolute(guarantee));
      capacity.setMaxCapacities("", relative("max"), absolute(amount("max")));
      capacity.setUsedCapacity("", part(used, guarantee));
      capacity.setAbsoluteUsedCapacity("", absolute(used));
    }
  }

  @Override
  public QueueInfo getQueueInfo(boolean withChildren, boolean recursive) {
    boolean fair = queues.isFair();
    Resource due = amount(fair ? "fair_share" : "guarantee");
    QueueInfo info = Records.newRecord(QueueInfo.class);
    // The command line picks its layout by this.
    info.setSchedulerType(fair ? "FairScheduler" : "CapacityScheduler");
    info.setQueueName(fair ? path : shortName());
    info.setQueuePath(path);
    info.setQueueState(state());
    info.setCapacity(fair ? absolute(due) : relative("guarantee"));
    info.setMaximumCapacity(fair ? absolute(amount("max")) : relative("max"));
    info.setCurrentCapacity(part(metrics.getAllocatedResources(), due));
    info.setWeight((float) settings.get("weight").asDouble());
    info.setMaxParallelApps(maxRunningApps());
    info.setMaxRunningApp(maxRunningApps());
    info.setAccessibleNodeLabels(getAccessibleNodeLabels());
    info.setDefaultNodeLabelExpression(getDefaultNodeLabelExpression());
    // The Fair Scheduler puts the opposite into this field, and the command line expects that of
    // it.
    info.setPreemptionDisabled(fair == settings.get("preemptable").asBoolean());
    Resource most = amount("max");
    info.setMaxResourceMemory(most.getMemorySize());
    info.setMaxResourceVCore(most.getVirtualCores());
    // These come second, since Hadoop's setter of the maximum's vcores overwrites the minimum's.
    Resource least = amount("guarantee");
    info.setMinResourceMemory(least.getMemorySize());
    info.setMinResourceVCore(least.getVirtualCores());
    Resource steady = amount("steady_share");
    info.setSteadyFairShareMemory(steady.getMemorySize());
    info.setSteadyFairShareVCore(steady.getVirtualCores());
    info.setQueueStatistics(statistics());
    List<QueueInfo> below = new ArrayList<>();
    if (withChildren) {
      children.values().forEach(child -> below.add(child.getQueueInfo(recursive, recursive)));
    }
    info.setChildQueues(below);
    return info;
  }

  private QueueStatistics statistics() {
    QueueStatistics figures =
        QueueStatistics.newInstance(
            metrics.getAppsSubmitted(),
            metrics.getAppsRunning(),
            metrics.getAppsPending(),
            metrics.getAppsCompleted(),
            metrics.getAppsKilled(),
            metrics.getAppsFailed(),
            metrics.getActiveUsers(),
            metrics.getAvailableMB(),
            metrics.getAllocatedMB(),
            metrics.getPendingMB(),
            metrics.getReservedMB(),
            metrics.getAvailableVirtualCores(),
            metrics.getAllocatedVirtualCores(),
            metrics.getPendingVirtualCores(),
            metrics.getReservedVirtualCores());
    figures.setAllocatedContainers(metrics.getAllocatedContainers());
    figures.setPendingContainers(metrics.getPendingContainers());
    figures.setReservedContainers(metrics.getReservedContainers());
    return figures;
  }

  @Override
  public String getQueueName() {
    return path;
  }

  @Override
  public QueueMetrics getMetrics() {
    return metrics;
  }

  @Override
  public AbstractUsersManager getAbstractUsersManager() {
    return users;
  }

  @Override
  public List<QueueUserACLInfo> getQueueUserAclInfo(UserGroupInformation user) {
    return queues.access(user, Collections.singletonList(path));
  }

  @Override
  public boolean hasAccess(QueueACL acl, UserGroupInformation user) {
    return getQueueUserAclInfo(user).get(0).getUserAcls().contains(acl);
  }

  @Override
  public Set<String> getAccessibleNodeLabels() {
    Set<String> labels = new TreeSet<>();
    settings.get("labels").forEach(label -> labels.add(label.asText()));
    return labels;
  }

  @Override
  public String getDefaultNodeLabelExpression() {
    return settings.get("defaultLabel").textValue();
  }

  @Override
  public Priority getDefaultApplicationPriority() {
    return null;
  }

  // Rust keeps these totals. It hears of recovered containers once their node has reported them
  // all.

  @Override
  public void recoverContainer(
      Resource cluster, SchedulerApplicationAttempt attempt, RMContainer container) {}

  @Override
  public void incPendingResource(String label, Resource amount) {}

  @Override
  public void decPendingResource(String label, Resource amount) {}

  @Override
  public void incReservedResource(String label, Resource amount) {}

  @Override
  public void decReservedResource(String label, Resource amount) {}
}

package fairweave.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.EnumSet;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.thirdparty.com.google.common.util.concurrent.SettableFuture;
import org.apache.hadoop.util.Time;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerStatus;
import org.apache.hadoop.yarn.api.records.NMToken;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.QueueACL;
import org.apache.hadoop.yarn.api.records.QueueInfo;
import org.apache.hadoop.yarn.api.records.QueueUserACLInfo;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.api.records.SchedulingRequest;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.event.Event;
import org.apache.hadoop.yarn.exceptions.InvalidResourceRequestException;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.proto.YarnServiceProtos;
import org.apache.hadoop.yarn.server.resourcemanager.RMContext;
import org.apache.hadoop.yarn.server.resourcemanager.recovery.RMStateStore;
import org.apache.hadoop.yarn.server.resourcemanager.recovery.records.ApplicationStateData;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppImpl;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainerEventType;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.AbstractYarnScheduler;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.Allocation;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ContainerUpdates;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerApplication;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerUtils;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.AppAddedSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.AppAttemptAddedSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.AppAttemptRemovedSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.AppRemovedSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.ContainerExpiredSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.ContainerPreemptEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.NodeAddedSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.NodeLabelsUpdateSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.NodeRemovedSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.NodeResourceUpdateSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.NodeUpdateSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.ReleaseContainerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.SchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.SchedulerEventType;
import org.apache.hadoop.yarn.server.scheduler.SchedulerRequestKey;
import org.apache.hadoop.yarn.util.resource.DefaultResourceCalculator;
import org.apache.hadoop.yarn.util.resource.ResourceCalculator;
import org.apache.hadoop.yarn.util.resource.ResourceUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * fairweave as a ResourceManager's scheduler. Name this class in {@code
 * yarn.resourcemanager.scheduler.class}.
 *
 * <p>Java keeps Hadoop's books, and Rust makes every decision. One lock covers both.
 */
public final class FairweaveScheduler extends AbstractYarnScheduler<Attempt, Node> {
  private static final Logger LOG = LoggerFactory.getLogger(FairweaveScheduler.class);

  /** How often queues' figures, apps' reasons and the silence of nodes are looked at. */
  private static final long UPDATE_MILLIS = 1000;

  /** Figures and reasons hold the lock for at most one part in this many. */
  private static final long PUBLISH_FACTOR = 50;

  /**
   * As with the Fair Scheduler, its file is looked at this often, and read once it is half that
   * old.
   */
  private static final long WATCH_MILLIS = 10_000;

  final Bridge bridge = new Bridge(this);
  final Requests requests = new Requests(this);
  final Containers containers = new Containers(this);
  final Nodes nodes = new Nodes(this);
  final Apps apps = new Apps(this);
  final Queues queues = new Queues(this);
  Site site;

  /** Held while the files are read, which may be slow. It comes before the scheduler's lock. */
  private final Object reloading = new Object();

  private ResourceCalculator calculator;
  private Resource increment;
  private boolean nameHasPort;
  private boolean grantsAtOnce;
  private boolean checksAcls;
  private long watched;
  private long publishAfter = System.nanoTime();

  /** Hadoop calls this by reflection. */
  public FairweaveScheduler() {
    super(FairweaveScheduler.class.getName());
    // Timeouts must not jump when the machine's clock is set.
    long offset = Time.now() - Time.monotonicNow();
    setClock(() -> offset + Time.monotonicNow());
  }

  @Override
  public void setRMContext(RMContext context) {
    rmContext = context;
  }

  RMContext context() {
    return rmContext;
  }

  @Override
  public void serviceInit(Configuration conf) throws Exception {
    Unsupported.check(conf);
    applications = new ConcurrentHashMap<>();
    site = new Site(conf, rmContext.getConfigurationProvider());
    site.open(bridge);
    minimumAllocation = getMinimumAllocation();
    initMaximumResourceCapability(getMaximumAllocation());
    calculator = site.calculator();
    increment = site.increment(minimumAllocation);
    grantsAtOnce = site.grantsAtOnce();
    checksAcls = YarnConfiguration.isAclEnabled(conf);
    nameHasPort = conf.getBoolean(YarnConfiguration.RM_SCHEDULER_INCLUDE_PORT_IN_NODE_NAME, false);
    queues.refresh(false);
    rmContext
        .getQueuePlacementManager()
        .updateRules(Collections.singletonList(new Placement(this)));
    SchedulerPage.install(conf);
    SchedulerService.install(conf);
    updateInterval = UPDATE_MILLIS;
    super.serviceInit(conf);
  }

  @Override
  protected void serviceStop() throws Exception {
    super.serviceStop();
    if (queues.root() != null) {
      run(bridge::close);
    }
  }

  @Override
  public void reinitialize(Configuration conf, RMContext context) throws IOException {
    try {
      synchronized (reloading) {
        Unsupported.check(conf);
        site.reload(conf, this);
        refreshMaximumAllocation(ResourceUtils.fetchMaximumAllocationFromConfig(site.settings()));
        run(() -> queues.refresh(true));
      }
    } catch (YarnException | RuntimeException e) {
      throw new IOException("The queues stay as they were. " + e.getMessage(), e);
    }
  }

  @Override
  public void setClusterMaxPriority(Configuration conf) throws YarnException {
    super.setClusterMaxPriority(conf);
    Configuration changed = new Configuration(site.settings());
    changed.setInt(
        YarnConfiguration.MAX_CLUSTER_LEVEL_APPLICATION_PRIORITY,
        getMaxClusterLevelAppPriority().getPriority());
    try {
      reinitialize(changed, rmContext);
    } catch (IOException e) {
      throw new YarnException(e.getMessage(), e);
    }
  }

  @Override
  public void recover(RMStateStore.RMState state) {
    // Apps come back as events, and their containers with their nodes.
  }

  /** Work that needs the lock. */
  interface Step<T> {
    T run() throws YarnException;
  }

  private interface Action {
    void run() throws YarnException;
  }

  <T> T locked(Step<T> step) throws YarnException {
    writeLock.lock();
    try {
      return step.run();
    } finally {
      writeLock.unlock();
    }
  }

  private void run(Action action) throws YarnException {
    locked(
        () -> {
          action.run();
          return null;
        });
  }

  void send(Event<?> event) {
    rmContext.getDispatcher().getEventHandler().handle(event);
  }

  /**
   * A node that is silent for longer than this gets no containers. It allows for one late
   * heartbeat.
   */
  long longestSilence() {
    return getSkipNodeInterval() + nmHeartbeatInterval;
  }

  /** After a restart, nothing is granted until the nodes have had time to report what they run. */
  private boolean mayGrant() {
    // Hadoop starts that time only after it has recovered the apps, and keeps its first "yes".
    return nodeTracker.nodeCount() > 0
        && (!rmContext.isWorkPreservingRecoveryEnabled()
            || rmContext.isSchedulerReadyForAllocatingContainers());
  }

  @Override
  public void handle(SchedulerEvent event) {
    writeLock.lock();
    try {
      dispatch(event);
      if ((grantsAtOnce || event.getType() == SchedulerEventType.NODE_UPDATE) && mayGrant()) {
        bridge.schedule();
      }
    } finally {
      writeLock.unlock();
    }
  }

  private void dispatch(SchedulerEvent event) {
    switch (event.getType()) {
      case NODE_UPDATE:
        RMNode heard = ((NodeUpdateSchedulerEvent) event).getRMNode();
        setLastNodeUpdateTime(Time.now());
        nodeUpdate(heard);
        nodes.heard(heard);
        break;
      case NODE_ADDED:
        NodeAddedSchedulerEvent added = (NodeAddedSchedulerEvent) event;
        nodes.add(added.getAddedRMNode(), added.getContainerReports(), nameHasPort);
        break;
      case NODE_REMOVED:
        nodes.remove(((NodeRemovedSchedulerEvent) event).getRemovedRMNode().getNodeID());
        break;
      case NODE_RESOURCE_UPDATE:
        NodeResourceUpdateSchedulerEvent resized = (NodeResourceUpdateSchedulerEvent) event;
        RMNode manager = resized.getRMNode();
        nodes.change(
            manager.getNodeID(), node -> updateNodeResource(manager, resized.getResourceOption()));
        break;
      case NODE_LABELS_UPDATE:
        ((NodeLabelsUpdateSchedulerEvent) event).getUpdatedNodeToLabels().forEach(nodes::relabel);
        break;
      case NODE_ATTRIBUTES_UPDATE:
        // Only placement constraints read attributes.
        break;
      case APP_ADDED:
        apps.add((AppAddedSchedulerEvent) event);
        break;
      case APP_REMOVED:
        AppRemovedSchedulerEvent removed = (AppRemovedSchedulerEvent) event;
        apps.remove(removed.getApplicationID(), removed.getFinalState());
        break;
      case APP_ATTEMPT_ADDED:
        apps.addAttempt((AppAttemptAddedSchedulerEvent) event);
        break;
      case APP_ATTEMPT_REMOVED:
        apps.removeAttempt((AppAttemptRemovedSchedulerEvent) event);
        break;
      case CONTAINER_EXPIRED:
        RMContainer unused =
            getRMContainer(((ContainerExpiredSchedulerEvent) event).getContainerId());
        containers.abort(unused, SchedulerUtils.EXPIRED_CONTAINER, RMContainerEventType.EXPIRE);
        break;
      case RELEASE_CONTAINER:
        RMContainer released = ((ReleaseContainerEvent) event).getContainer();
        containers.abort(
            released, SchedulerUtils.RELEASED_CONTAINER, RMContainerEventType.RELEASED);
        break;
      case MARK_CONTAINER_FOR_PREEMPTION:
        // Hadoop sends this and the next for a node that an operator has made too small.
        containers.giveNotice(((ContainerPreemptEvent) event).getContainer(), true);
        break;
      case MARK_CONTAINER_FOR_KILLABLE:
        containers.preempt(((ContainerPreemptEvent) event).getContainer());
        break;
      default:
        LOG.error("Only a stock scheduler takes {}", event.getType());
    }
  }

  @Override
  public void update() {
    try {
      run(
          () -> {
            nodes.review();
            if (grantsAtOnce && mayGrant()) {
              bridge.schedule();
            }
            publish();
          });
      watchFile();
    } catch (IOException | YarnException e) {
      LOG.error("{}", e.getMessage());
    }
  }

  /**
   * Brings queues' figures and apps' reasons up to date, unless that would take too much of the
   * time.
   */
  private void publish() throws YarnException {
    long start = System.nanoTime();
    if (start - publishAfter >= 0) {
      queues.refresh(false);
      apps.explain();
      publishAfter = start + (System.nanoTime() - start) * PUBLISH_FACTOR;
    }
  }

  private void watchFile() throws IOException {
    synchronized (reloading) {
      if (Time.monotonicNow() - watched >= WATCH_MILLIS) {
        watched = Time.monotonicNow();
        if (site.hasChanged(WATCH_MILLIS / 2)) {
          reinitialize(site.settings(), rmContext);
        }
      }
    }
  }

  @Override
  public Allocation allocate(
      ApplicationAttemptId id,
      List<ResourceRequest> asks,
      List<SchedulingRequest> constrained,
      List<ContainerId> releases,
      List<String> blacklistAdditions,
      List<String> blacklistRemovals,
      ContainerUpdates updates) {
    Attempt attempt = getApplicationAttempt(id);
    if (attempt == null || !attempt.getApplicationAttemptId().equals(id)) {
      LOG.warn("{} asks for containers, but has ended", id);
      return EMPTY_ALLOCATION;
    }
    if (constrained != null && !constrained.isEmpty()) {
      refuse("fairweave does not support placement constraints");
    }
    // Hadoop asks for a master with one call, and takes it only from a later one.
    boolean asksForMaster = !asks.isEmpty() && attempt.isWaitingForAMContainer();
    for (ResourceRequest ask : asks) {
      if (ask.getPriority() == null
          || ask.getResourceName() == null
          || ask.getCapability() == null) {
        refuse("a request must have a priority, a resource name and a capability");
      }
    }
    // A master was rounded at its submission, and must keep that size.
    if (!asks.isEmpty() && !asksForMaster) {
      normalizeResourceRequests(asks, attempt.getQueueName());
      attempt.recordContainerRequestTime(Time.now());
    }
    Resource headroom;
    writeLock.lock();
    try {
      releaseContainers(releases, attempt);
      if (attempt.isStopped()) {
        return EMPTY_ALLOCATION;
      }
      if (!asksForMaster && Requests.exceedsLimit(attempt, asks, blacklistAdditions)) {
        refuse(
            "an app's requests times the names on its blacklist may be at most " + Requests.LIMIT);
      }
      asks.forEach(ask -> requests.touch(attempt, SchedulerRequestKey.create(ask)));
      attempt.updateResourceRequests(asks);
      if (attempt.blacklist(blacklistAdditions, blacklistRemovals)) {
        requests.touchAll(attempt);
      }
      headroom = bridge.allocate(attempt.app.id, grantsAtOnce && mayGrant());
      String refusal = attempt.refusal;
      attempt.refusal = null;
      if (refusal != null) {
        refuse(refusal);
      }
    } finally {
      writeLock.unlock();
    }
    if (updates != null) {
      attempt.refuse(updates);
    }
    attempt.setHeadroom(headroom);
    attempt.setApplicationHeadroomForMetrics(headroom);
    if (asksForMaster) {
      return EMPTY_ALLOCATION;
    }
    // Making the tokens is most of the work, and needs only the attempt's lock.
    List<Container> granted = attempt.pullNewlyAllocatedContainers();
    Set<ContainerId> noticed = attempt.noticed.isEmpty() ? null : new HashSet<>(attempt.noticed);
    List<Container> inherited = attempt.pullPreviousAttemptContainers();
    List<NMToken> tokens = attempt.pullUpdatedNMTokens();
    return new Allocation(
        granted, headroom, noticed, null, null, tokens, null, null, null, null, inherited, null);
  }

  /**
   * Throws what masters know as a bad request. Hadoop's caller declares it, but its interface does
   * not.
   */
  @SuppressWarnings("unchecked")
  private static <T extends Exception> void refuse(String why) throws T {
    throw (T) new InvalidResourceRequestException(why);
  }

  /** Hadoop's part changes the requests too, so the lock must cover it. */
  @Override
  public void completedContainer(
      RMContainer container, ContainerStatus status, RMContainerEventType event) {
    writeLock.lock();
    try {
      super.completedContainer(container, status, event);
    } finally {
      writeLock.unlock();
    }
  }

  @Override
  protected void completedContainerInternal(
      RMContainer container, ContainerStatus status, RMContainerEventType event) {
    containers.complete(container, status, event);
  }

  @Override
  public void killContainer(RMContainer container) {
    ContainerStatus status =
        SchedulerUtils.createKilledContainerStatus(
            container.getContainerId(), "Killed by the ResourceManager");
    completedContainer(container, status, RMContainerEventType.KILL);
  }

  /** If the move itself is then refused, Hadoop stores the old queue again. */
  @Override
  public void preValidateMoveApplication(ApplicationId id, String queue) throws YarnException {
    if (!queues.settingsOf(queue).path("leaf").asBoolean()) {
      throw new YarnException("no leaf queue is named " + queue);
    }
  }

  @Override
  public String moveApplication(ApplicationId id, String queue) throws YarnException {
    return locked(() -> apps.move(id, queue));
  }

  @Override
  public Priority checkAndGetApplicationPriority(
      Priority asked, UserGroupInformation user, String queue, ApplicationId id)
      throws YarnException {
    ObjectNode app = Json.user(user).put("queue", queue);
    app.put("priority", asked == null ? null : asked.getPriority());
    return Priority.newInstance(locked(() -> bridge.ask("priority", app)).asInt());
  }

  @Override
  public Priority updateApplicationPriority(
      Priority asked, ApplicationId id, SettableFuture<Object> stored, UserGroupInformation user)
      throws YarnException {
    RMApp app = rmContext.getRMApps().get(id);
    Priority priority = checkAndGetApplicationPriority(asked, user, app.getQueue(), id);
    run(() -> apps.setPriority(id, priority));
    ApplicationSubmissionContext submission = app.getApplicationSubmissionContext();
    submission.setPriority(priority);
    ApplicationStateData state =
        ApplicationStateData.newInstance(
            app.getSubmitTime(),
            app.getStartTime(),
            submission,
            app.getUser(),
            app.getRealUser(),
            app.getCallerContext());
    state.setApplicationTimeouts(app.getApplicationTimeouts());
    state.setLaunchTime(app.getLaunchTime());
    rmContext.getStateStore().updateApplicationStateSynchronously(state, false, stored);
    return priority;
  }

  @Override
  public long checkAndGetApplicationLifetime(String queue, long asked, RMAppImpl app) {
    return checkAndGetApplicationLifetime(queue, asked);
  }

  /** The same, as Hadoop 3.4 calls it. Lifetimes are in seconds, and none is 0 or less. */
  public long checkAndGetApplicationLifetime(String queue, long asked) {
    JsonNode settings = queues.settingsOf(queue);
    long most = settings.path("maxLifetime").asLong(Long.MAX_VALUE);
    return asked > 0 ? Math.min(asked, most) : settings.path("defaultLifetime").asLong(asked);
  }

  @Override
  public long getMaximumApplicationLifetime(String queue) {
    return queues.settingsOf(queue).path("maxLifetime").asLong(-1);
  }

  @Override
  public Resource getMaximumResourceCapability(String queue) {
    return Json.within(
        getMaximumResourceCapability(), queues.settingsOf(queue).path("maxAllocation"));
  }

  @Override
  public Resource getNormalizedResource(Resource asked, Resource most) {
    return SchedulerUtils.getNormalizedResource(
        asked, calculator, minimumAllocation, most, increment);
  }

  @Override
  public ResourceCalculator getResourceCalculator() {
    return calculator;
  }

  @Override
  public EnumSet<YarnServiceProtos.SchedulerResourceTypes> getSchedulingResourceTypes() {
    return calculator instanceof DefaultResourceCalculator
        ? EnumSet.of(YarnServiceProtos.SchedulerResourceTypes.MEMORY)
        : EnumSet.of(
            YarnServiceProtos.SchedulerResourceTypes.MEMORY,
            YarnServiceProtos.SchedulerResourceTypes.CPU);
  }

  @Override
  public int getNumClusterNodes() {
    return nodeTracker.nodeCount();
  }

  @Override
  public QueueMetrics getRootQueueMetrics() {
    return queues.root() == null ? null : queues.root().getMetrics();
  }

  @Override
  public QueueInfo getQueueInfo(String name, boolean withChildren, boolean recursive)
      throws IOException {
    try {
      return queues.find(name).getQueueInfo(withChildren, recursive);
    } catch (YarnException e) {
      throw new IOException(e.getMessage(), e);
    }
  }

  @Override
  public List<ApplicationAttemptId> getAppsInQueue(String name) {
    String path = queues.settingsOf(name).path("path").textValue();
    if (path == null) {
      return null;
    }
    List<ApplicationAttemptId> attempts = new ArrayList<>();
    for (SchedulerApplication<Attempt> app : applications.values()) {
      Attempt attempt = app.getCurrentAppAttempt();
      if (attempt != null && (attempt.getQueueName() + ".").startsWith(path + ".")) {
        attempts.add(attempt.getApplicationAttemptId());
      }
    }
    return attempts;
  }

  @Override
  public List<QueueUserACLInfo> getQueueUserAclInfo() {
    try {
      return queues.access(UserGroupInformation.getCurrentUser(), queues.paths());
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public boolean checkAccess(UserGroupInformation user, QueueACL acl, String queue) {
    return !checksAcls
        || queues.access(user, Collections.singletonList(queue)).get(0).getUserAcls().contains(acl);
  }

  /**
   * The queue tree, in the shape that the REST API has under the stock scheduler of the same file.
   */
  public JsonNode describe() throws YarnException {
    run(() -> queues.refresh(false));
    return SchedulerReport.of(queues, getClusterResource());
  }
}

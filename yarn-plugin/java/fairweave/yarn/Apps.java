package fairweave.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.LongNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Iterator;
import java.util.List;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppEvent;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppEventType;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppState;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptEvent;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptEventType;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptState;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainer;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainerEventType;
import org.apache.hadoop.yarn.server.resourcemanager.rmcontainer.RMContainerState;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.Queue;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerApplication;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerUtils;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.AppAddedSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.AppAttemptAddedSchedulerEvent;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.AppAttemptRemovedSchedulerEvent;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The lives of apps and of their attempts. */
final class Apps {
  private static final Logger LOG = LoggerFactory.getLogger(Apps.class);

  /** How many apps' reasons cross at a time. */
  private static final int REASONS = 32;

  /**
   * Reasons are brought up to date for this long at a time. The other apps take their turn later.
   */
  private static final long TURN_NANOS = 10_000_000;

  private final FairweaveScheduler scheduler;
  private Iterator<SchedulerApplication<Attempt>> unexplained = Collections.emptyIterator();

  Apps(FairweaveScheduler scheduler) {
    this.scheduler = scheduler;
  }

  App get(ApplicationId id) {
    return (App) scheduler.getSchedulerApplications().get(id);
  }

  private App live(ApplicationId id) throws YarnException {
    App app = get(id);
    if (app == null) {
      throw new YarnException(id + " is not in the scheduler");
    }
    return app;
  }

  void add(AppAddedSchedulerEvent event) {
    ApplicationId id = event.getApplicationId();
    RMApp owner = scheduler.context().getRMApps().get(id);
    try {
      JsonNode submitted = scheduler.bridge.call("submit", submission(event, owner));
      QueueView queue = scheduler.queues.find(submitted.get("queue").asText());
      Priority priority = event.getApplicatonPriority();
      App app =
          new App(
              submitted.get("id").asLong(),
              queue,
              event.getUser(),
              priority,
              event.isUnmanagedAM());
      scheduler.getSchedulerApplications().put(id, app);
      owner.setQueue(queue.getQueueName());
      queue.getMetrics().submitApp(app.getUser(), app.isUnmanagedAM());
      LOG.info("Accepted {} of {} in {}", id, app.getUser(), queue.getQueueName());
      if (!event.getIsAppRecovering()) {
        scheduler.send(new RMAppEvent(id, RMAppEventType.APP_ACCEPTED));
      }
    } catch (YarnException e) {
      LOG.warn("{} is refused: {}", id, e.getMessage());
      RMAppEventType end =
          event.getIsAppRecovering() ? RMAppEventType.KILL : RMAppEventType.APP_REJECTED;
      scheduler.send(new RMAppEvent(id, end, e.getMessage()));
    }
  }

  private static ObjectNode submission(AppAddedSchedulerEvent event, RMApp owner)
      throws YarnException {
    Placement.Placed placed = (Placement.Placed) event.getPlacementContext();
    ObjectNode call = Json.object();
    call.put(
        "stage", event.getIsAppRecovering() ? "started" : placed.recovered ? "accepted" : "placed");
    ObjectNode app = placed.submission.deepCopy().put("queue", placed.getQueue());
    call.set("app", app.put("priority", event.getApplicatonPriority().getPriority()));
    ObjectNode admitted = call.putObject("admitted").put("id", event.getApplicationId().toString());
    admitted.set("requested", placed.submission.get("queue"));
    admitted.put("gang", Placement.gangOf(owner.getApplicationSubmissionContext()));
    if (!event.isUnmanagedAM()) {
      ResourceRequest master = owner.getAMResourceRequests().get(0);
      admitted.put("masterLabel", master.getNodeLabelExpression());
      admitted.set("master", Json.of(master.getCapability()));
    }
    return call;
  }

  void remove(ApplicationId id, RMAppState end) {
    App app = get(id);
    if (app == null) {
      return;
    }
    if (app.getCurrentAppAttempt() != null) {
      stop(app.getCurrentAppAttempt(), RMAppAttemptState.KILLED, false);
    }
    scheduler.bridge.must("finish", LongNode.valueOf(app.id));
    app.stop(end);
    scheduler.getSchedulerApplications().remove(id);
  }

  void addAttempt(AppAttemptAddedSchedulerEvent event) {
    ApplicationAttemptId id = event.getApplicationAttemptId();
    App app = get(id.getApplicationId());
    if (app == null) {
      return;
    }
    Attempt attempt = new Attempt(id, app, scheduler.context());
    Attempt previous = app.getCurrentAppAttempt();
    if (previous != null) {
      stop(previous, RMAppAttemptState.FAILED, event.getTransferStateFromPreviousAttempt());
      if (event.getTransferStateFromPreviousAttempt()) {
        attempt.transferStateFromPreviousAttempt(previous);
        attempt.noticed.addAll(previous.noticed);
      }
    }
    app.setCurrentAppAttempt(attempt);
    attempt.setPriority(app.getPriority());
    app.getQueue().getMetrics().submitAppAttempt(app.getUser(), app.isUnmanagedAM());
    if (!event.getIsAttemptRecovering()) {
      scheduler.send(new RMAppAttemptEvent(id, RMAppAttemptEventType.ATTEMPT_ADDED));
    }
  }

  void removeAttempt(AppAttemptRemovedSchedulerEvent event) {
    ApplicationAttemptId id = event.getApplicationAttemptID();
    Attempt attempt = scheduler.getApplicationAttempt(id);
    if (attempt != null && attempt.getApplicationAttemptId().equals(id)) {
      stop(attempt, event.getFinalAttemptState(), event.getKeepContainersAcrossAppAttempts());
    }
  }

  /**
   * Ends an attempt's requests, and its containers but for those that run on for the next attempt.
   */
  private void stop(Attempt attempt, RMAppAttemptState end, boolean keepsContainers) {
    for (RMContainer container : attempt.getLiveContainers()) {
      boolean runs = container.getState() == RMContainerState.RUNNING;
      if (!keepsContainers || !runs || container.isAMContainer()) {
        scheduler.containers.abort(
            container, SchedulerUtils.COMPLETED_APPLICATION, RMContainerEventType.KILL);
      }
    }
    if (!attempt.isStopped()) {
      attempt.stop(end);
      attempt.showReason(null);
      scheduler.requests.touchAll(attempt);
      attempt
          .getQueue()
          .getAbstractUsersManager()
          .deactivateApplication(attempt.getUser(), attempt.getApplicationId());
    }
  }

  /** Gives the full path of the app's new queue. */
  String move(ApplicationId id, String name) throws YarnException {
    App app = live(id);
    ObjectNode call = Json.object().put("app", app.id).put("queue", name);
    QueueView queue = scheduler.queues.find(scheduler.bridge.call("move", call).asText());
    Attempt attempt = app.getCurrentAppAttempt();
    if (attempt != null && queue != app.getQueue()) {
      // Hadoop moves each container's metrics in the partition that it asked for, not the one it is
      // in.
      for (RMContainer container : attempt.getLiveContainers()) {
        Node node = scheduler.getSchedulerNode(container.getNodeId());
        String charged = node.partitionOf(container);
        recharge(app, app.getQueue(), container, charged, container.getNodeLabelExpression());
        recharge(app, queue, container, container.getNodeLabelExpression(), charged);
      }
      attempt.move(queue);
    }
    app.setQueue(queue);
    return queue.getQueueName();
  }

  private static void recharge(
      App app, Queue queue, RMContainer container, String from, String to) {
    if (!from.equals(to)) {
      Resource size = container.getAllocatedResource();
      queue.getMetrics().releaseResources(from, app.getUser(), 1, size);
      queue.getMetrics().allocateResources(to, app.getUser(), 1, size, false);
    }
  }

  void setPriority(ApplicationId id, Priority priority) throws YarnException {
    App app = live(id);
    scheduler.bridge.call(
        "setPriority", Json.object().put("app", app.id).put("priority", priority.getPriority()));
    app.setPriority(priority);
  }

  /** Puts the reason why each app waits into its diagnostics. */
  void explain() throws YarnException {
    long start = System.nanoTime();
    if (!unexplained.hasNext()) {
      unexplained = scheduler.getSchedulerApplications().values().iterator();
    }
    while (unexplained.hasNext() && System.nanoTime() - start < TURN_NANOS) {
      explainSome();
    }
  }

  private void explainSome() throws YarnException {
    List<Attempt> attempts = new ArrayList<>();
    ArrayNode ids = Json.array();
    while (unexplained.hasNext() && attempts.size() < REASONS) {
      Attempt attempt = unexplained.next().getCurrentAppAttempt();
      if (attempt != null
          && !attempt.isStopped()
          && (attempt.reason != null || !attempt.requests.isEmpty())) {
        attempts.add(attempt);
        ids.add(attempt.app.id);
      }
    }
    JsonNode reasons = scheduler.bridge.ask("reasons", ids);
    for (int i = 0; i < attempts.size(); i++) {
      attempts.get(i).showReason(reasons.get(i).textValue());
    }
  }
}

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ha.HAServiceProtocol;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.util.ExitUtil;
import org.apache.hadoop.yarn.api.protocolrecords.MoveApplicationAcrossQueuesRequest;
import org.apache.hadoop.yarn.api.protocolrecords.UpdateApplicationPriorityRequest;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.ApplicationTimeoutType;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerState;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.QueueACL;
import org.apache.hadoop.yarn.api.records.QueueStatistics;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.resourcemanager.RMContextImpl;
import org.apache.hadoop.yarn.server.resourcemanager.recovery.FileSystemRMStateStore;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttempt;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptState;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.event.NodeUpdateSchedulerEvent;
import org.junit.jupiter.api.Test;

/** The lives of apps, and what operators do to them. */
final class AppsTest extends Yarn {
  @Test
  void aFailedMasterIsTriedAgainAndKeepsItsContainersIfItAsks() throws Exception {
    startFair("");
    nodes(16, 4, 4);
    Master first =
        new Master(submit("q", app -> app.setKeepContainersAcrossApplicationAttempts(true)));
    first.allocate(any(2));
    Container kept = first.running.get(0);
    report(kept.getId(), kept.getNodeId(), ContainerState.RUNNING);
    Container failed = first.app.getCurrentAppAttempt().getMasterContainer();
    report(failed.getId(), failed.getNodeId(), ContainerState.COMPLETE);
    Master second = new Master(first.app);
    assertEquals(2, first.app.getAppAttempts().size());
    assertEquals(
        List.of(kept.getId()),
        second.registration.getContainersFromPreviousAttempts().stream()
            .map(Container::getId)
            .toList());
    assertEquals(2048, root().getAllocatedMB());
    second.allocate(any(1));
    assertEquals(1, second.running.size());
    cluster.rm.killApp(first.app.getApplicationId());
    cluster.rm.drainEvents();
    assertEquals(List.of(0L, 1L), List.of(root().getAllocatedMB(), (long) root().getAppsKilled()));
  }

  @Test
  void aMasterAvoidsTheNodeOnWhichItWasLost() throws Exception {
    site.put("yarn.resourcemanager.am-scheduling.node-blacklisting-enabled", "true");
    site.put("yarn.resourcemanager.am-scheduling.node-blacklisting-disable-threshold", "1");
    startFair("");
    nodes(16, 4, 4);
    RMAppAttempt attempt = launch("q").app.getCurrentAppAttempt();
    Container lost = attempt.getMasterContainer();
    attempt.getAMBlacklistManager().addNode(lost.getNodeId().getHost());
    report(lost.getId(), lost.getNodeId(), ContainerState.COMPLETE);
    RMApp app =
        cluster.rm.getRMContext().getRMApps().get(attempt.getAppAttemptId().getApplicationId());
    assertEquals(2, app.getAppAttempts().size());
    assertNotEquals(lost.getNodeId(), app.getCurrentAppAttempt().getMasterContainer().getNodeId());
  }

  @Test
  void aHeldAppSaysWhyAndStartsWhenItIsMoved() throws Exception {
    startFair("<queue name='a'><maxRunningApps>1</maxRunningApps></queue><queue name='b'/>");
    nodes(8);
    launch("a");
    RMApp held = submit("a", app -> {});
    while (!held.getDiagnostics().toString().contains("maxRunningApps")) {
      pass(1);
    }
    assertThrows(YarnException.class, () -> move(held, "root"));
    move(held, "b");
    pass(1);
    new Master(held);
    assertEquals("root.b", held.getQueue());
  }

  private void move(RMApp app, String queue) throws YarnException {
    cluster
        .rm
        .getClientRMService()
        .moveApplicationAcrossQueues(
            MoveApplicationAcrossQueuesRequest.newInstance(app.getApplicationId(), queue));
  }

  private List<Long> figures(String queue) throws IOException {
    QueueStatistics figures =
        cluster.scheduler.getQueueInfo(queue, false, false).getQueueStatistics();
    return List.of(
        figures.getNumAppsRunning(),
        figures.getAllocatedContainers(),
        figures.getPendingContainers());
  }

  @Test
  void aMoveTakesAnAppsFiguresWithIt() throws Exception {
    startFair("<queue name='a'/><queue name='b'/>");
    nodes(3);
    Master master = launch("a");
    master.allocate(any(5));
    move(master.app, "b");
    assertEquals(
        List.of(List.of(0L, 0L, 0L), List.of(1L, 3L, 3L)), List.of(figures("a"), figures("b")));
  }

  @Test
  void aPriorityIsCappedAndCanBeChanged() throws Exception {
    site.put("yarn.cluster.max-application-priority", "5");
    startCapacity("root.queues=q", "root.q.capacity=100", "root.q.default-application-priority=2");
    nodes(1);
    Master older = unmanaged("q");
    Master newer = unmanaged("q");
    assertEquals(2, newer.app.getApplicationPriority().getPriority());
    older.allocate(any(2));
    newer.allocate(any(1));
    cluster
        .rm
        .getClientRMService()
        .updateApplicationPriority(
            UpdateApplicationPriorityRequest.newInstance(
                newer.app.getApplicationId(), Priority.newInstance(9)));
    assertEquals(5, newer.app.getApplicationPriority().getPriority());
    Configuration raised = new Configuration(false);
    raised.setInt("yarn.cluster.max-application-priority", 7);
    cluster.scheduler.setClusterMaxPriority(raised);
    assertEquals(
        7,
        submit(
                "q",
                app -> {
                  app.setUnmanagedAM(true);
                  app.setPriority(Priority.newInstance(9));
                })
            .getApplicationPriority()
            .getPriority());
    older.release(1);
    assertEquals(List.of(0, 1), List.of(older.hosts().size(), newer.hosts().size()));
  }

  @Test
  void rulesPlaceAnAppAndItsQueueLimitsItsLifetime() throws Exception {
    startCapacity(
        "root.queues=a,b",
        "root.a.capacity=50",
        "root.b.capacity=50",
        "queue-mappings=g:staff:b",
        "root.b.maximum-application-lifetime=900");
    nodes(4);
    RMApp app = submit("default", change -> {});
    assertEquals("root.b", app.getQueue());
    assertEquals(
        app.getSubmitTime() + 900_000,
        app.getApplicationTimeouts().get(ApplicationTimeoutType.LIFETIME));
  }

  @Test
  void onlyAQueuesAdministratorsAdministerIt() throws Exception {
    site.put("yarn.acl.enable", "true");
    startCapacity(
        "root.queues=q",
        "root.q.capacity=100",
        "root.acl_submit_applications= ",
        "root.acl_administer_queue= ",
        "root.q.acl_submit_applications= staff",
        "root.q.acl_administer_queue=olga");
    nodes(4);
    launch("q");
    assertThrows(
        Exception.class, () -> cluster.submit("app", "mallory", List.of("guests"), "q", 0, gib(1)));
    assertTrue(
        cluster.scheduler.checkAccess(
            UserGroupInformation.createRemoteUser("olga"), QueueACL.ADMINISTER_QUEUE, "q"));
    assertFalse(
        cluster.scheduler.checkAccess(
            UserGroupInformation.createRemoteUser("ann"), QueueACL.ADMINISTER_QUEUE, "q"));
  }

  @Test
  void aQueueThatAReloadDropsKeepsItsAppsAndTakesNoMore() throws Exception {
    startCapacity("root.queues=a,b", "root.a.capacity=50", "root.b.capacity=50");
    nodes(8);
    Master master = launch("b");
    Churn.write(
        folder.resolve("capacity-scheduler.xml"),
        CAPACITY,
        Map.of("root.queues", "a", "root.a.capacity", "100"));
    cluster.scheduler.reinitialize(cluster.conf, cluster.rm.getRMContext());
    assertThrows(YarnException.class, () -> submit("b", app -> {}));
    assertEquals(List.of(1L, 1L, 0L), figures("root.b"));
    assertEquals(List.of(), master.hosts());
  }

  @Test
  void aRefreshFailsWhileTheQueueFileIsMissing() throws Exception {
    startFair("<queue name='a'/>");
    Files.delete(folder.resolve("fair-scheduler.xml"));
    Configuration conf = new Configuration(cluster.conf);
    conf.set("yarn.scheduler.fair.allocation.file", "fair-scheduler.xml");
    IOException refusal =
        assertThrows(
            IOException.class,
            () -> cluster.scheduler.reinitialize(conf, cluster.rm.getRMContext()));
    assertTrue(
        refusal.getMessage().contains("fair-scheduler.xml is missing"), refusal.getMessage());
  }

  @Test
  void aStandbyThatBecomesActiveRecoversItsAppsAndGivesTheNodesTimeToReport() throws Exception {
    site.putAll(
        Map.of(
            "yarn.resourcemanager.ha.enabled",
            "true",
            "yarn.resourcemanager.ha.automatic-failover.enabled",
            "false",
            "yarn.resourcemanager.ha.rm-ids",
            "a,b",
            "yarn.resourcemanager.ha.id",
            "a",
            "yarn.resourcemanager.hostname.a",
            "localhost",
            "yarn.resourcemanager.hostname.b",
            "localhost",
            "yarn.resourcemanager.recovery.enabled",
            "true",
            "yarn.resourcemanager.store.class",
            FileSystemRMStateStore.class.getName(),
            "yarn.resourcemanager.fs.state-store.uri",
            folder.resolve("store").toUri().toString(),
            "yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms",
            "3600000"));
    startFair("");
    var request =
        new HAServiceProtocol.StateChangeRequestInfo(
            HAServiceProtocol.RequestSource.REQUEST_BY_USER);
    cluster.rm.getAdminService().transitionToActive(request);
    ApplicationId id = submit("q", app -> {}).getApplicationId();
    cluster.rm.getAdminService().transitionToStandby(request);
    cluster.rm.getAdminService().transitionToActive(request);
    nodes(4);
    var attempt = ApplicationAttemptId.newInstance(id, 1);
    cluster.rm.waitForState(attempt, RMAppAttemptState.SCHEDULED);
    cluster.rm.getResourceScheduler().handle(new NodeUpdateSchedulerEvent(cluster.nodes.get(0)));
    assertEquals(0, cluster.rm.getResourceScheduler().getRootQueueMetrics().getAllocatedMB());
    ((RMContextImpl) cluster.rm.getRMContext()).setSystemClock(() -> Long.MAX_VALUE);
    cluster.rm.getResourceScheduler().handle(new NodeUpdateSchedulerEvent(cluster.nodes.get(0)));
    cluster.rm.waitForState(attempt, RMAppAttemptState.ALLOCATED);
    assertEquals(1024, cluster.rm.getResourceScheduler().getRootQueueMetrics().getAllocatedMB());
  }

  @Test
  void aPanicHaltsTheResourceManagerWithItsCause() throws Exception {
    startFair("");
    ExitUtil.disableSystemHalt();
    // To end a container that was never granted breaks the protocol between the two halves.
    Field field = cluster.scheduler.getClass().getDeclaredField("containers");
    field.setAccessible(true);
    Method freed = field.getType().getDeclaredMethod("freed", int.class);
    freed.setAccessible(true);
    freed.invoke(field.get(cluster.scheduler), 5);
    try {
      cluster.scheduler.update();
    } catch (ExitUtil.HaltException expected) {
      // The scheduler's own thread may have been first.
    }
    String message = ExitUtil.getFirstHaltException().getMessage();
    assertTrue(message.contains("fairweave has failed") && message.contains("panic"), message);
  }
}

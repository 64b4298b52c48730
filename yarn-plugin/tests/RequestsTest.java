import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateRequest;
import org.apache.hadoop.yarn.api.protocolrecords.AllocateResponse;
import org.apache.hadoop.yarn.api.records.Container;
import org.apache.hadoop.yarn.api.records.ContainerExitStatus;
import org.apache.hadoop.yarn.api.records.ContainerId;
import org.apache.hadoop.yarn.api.records.ContainerState;
import org.apache.hadoop.yarn.api.records.ContainerUpdateType;
import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceBlacklistRequest;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.api.records.ResourceSizing;
import org.apache.hadoop.yarn.api.records.UpdateContainerRequest;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppState;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeEvent;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeEventType;
import org.apache.hadoop.yarn.util.resource.DominantResourceCalculator;
import org.junit.jupiter.api.Test;

/** What a master can ask for. */
final class RequestsTest extends Yarn {
  private static ResourceRequest strict(ResourceRequest request) {
    request.setRelaxLocality(false);
    return request;
  }

  @Test
  void containersComeAtOnceWithTheirTokensAndRequestIds() throws Exception {
    startFair("");
    nodes(8);
    ResourceRequest large = ask("*", 1, 2);
    large.setAllocationRequestId(7);
    AllocateResponse reply = launch("q").allocate(any(2), large);
    assertEquals(
        List.of("-1: 1024", "-1: 1024", "7: 2048"),
        reply.getAllocatedContainers().stream()
            .map(one -> one.getAllocationRequestId() + ": " + one.getResource().getMemorySize())
            .sorted()
            .toList());
    reply.getAllocatedContainers().forEach(one -> assertNotNull(one.getContainerToken()));
    assertEquals(1, reply.getNMTokens().size());
    assertEquals(gib(3), reply.getAvailableResources());
  }

  @Test
  void aLowerNumberGoesFirstAndANewCountOrSizeReplacesTheOld() throws Exception {
    startFair("");
    nodes(2);
    Master master = unmanaged("q");
    ResourceRequest urgent = ask("*", 1, 2);
    urgent.setPriority(Priority.newInstance(0));
    master.allocate(any(5), urgent);
    assertEquals(List.of(gib(2)), master.running.stream().map(Container::getResource).toList());
    master.allocate(ask("*", 1, 2));
    master.release(1);
    master.allocate();
    assertEquals(
        List.of(1), master.running.stream().map(one -> one.getPriority().getPriority()).toList());
    assertEquals(List.of(2048L, 0L), List.of(root().getAllocatedMB(), root().getPendingMB()));
  }

  @Test
  void eachHostGetsItsCountAndTheRestGoAnywhere() throws Exception {
    startFair("");
    nodes(8, 8, 32);
    Master master = unmanaged("q");
    master.allocate(ask("n1", 1, 1), ask("n2", 3, 1), ask("/r1", 4, 1), any(6));
    pass(3);
    assertEquals(List.of("n1", "n2", "n2", "n2", "n3", "n3"), master.hosts());
    assertEquals(0, root().getPendingContainers());
  }

  @Test
  void aStrictRequestStaysOnItsHostOrRack() throws Exception {
    startFair("");
    nodes(2, 2, 8);
    Master onHost = unmanaged("a");
    onHost.allocate(ask("n1", 3, 1), strict(ask("/r1", 3, 1)), strict(any(3)));
    Master inRack = unmanaged("b");
    inRack.allocate(ask("/r1", 3, 1), strict(any(3)));
    pass(30);
    assertEquals(List.of("n1", "n1"), onHost.hosts());
    assertEquals(List.of("n2", "n2"), inRack.hosts());
  }

  @Test
  void aBlacklistHoldsForHostsAndRacksUntilItIsLifted() throws Exception {
    startFair("");
    nodes(1, 1, 1, 1);
    Master master = unmanaged("q");
    master.allocate(
        AllocateRequest.newBuilder()
            .askList(List.of(any(9)))
            .resourceBlacklistRequest(
                ResourceBlacklistRequest.newInstance(List.of("/r1", "n3"), List.of()))
            .build());
    assertEquals(List.of("n4"), master.hosts());
    master.allocate(
        AllocateRequest.newBuilder()
            .resourceBlacklistRequest(
                ResourceBlacklistRequest.newInstance(List.of(), List.of("/r1")))
            .build());
    assertEquals(List.of("n1", "n2", "n4"), master.hosts());
  }

  @Test
  void gpusAreCounted() throws Exception {
    site.put("yarn.resource-types", "yarn.io/gpu");
    startCapacity(
        "root.queues=q",
        "root.q.capacity=100",
        "resource-calculator=" + DominantResourceCalculator.class.getName());
    nodes(8);
    cluster.addNode("gpu", "/r2", Resource.newInstance(8192, 8, Map.of("yarn.io/gpu", 2L)));
    Master master = unmanaged("q");
    ResourceRequest request = any(3);
    request.setCapability(Resource.newInstance(1024, 1, Map.of("yarn.io/gpu", 1L)));
    master.allocate(request);
    assertEquals(List.of("gpu", "gpu"), master.hosts());
    assertEquals(1, master.running.get(0).getResource().getResourceValue("yarn.io/gpu"));
  }

  @Test
  void aGangStartsWholeAndEndsWhole() throws Exception {
    startFair("");
    nodes(1, 1);
    Master master =
        new Master(
            submit(
                "q",
                app -> {
                  app.setUnmanagedAM(true);
                  app.setApplicationTags(Set.of("fairweave.gang=3"));
                }));
    master.allocate(any(3));
    assertEquals(List.of(), master.hosts());
    nodes(1);
    assertEquals(List.of("n1", "n2", "n3"), master.hosts());
    send(new RMNodeEvent(cluster.nodes.get(0).getNodeID(), RMNodeEventType.EXPIRE));
    assertEquals(List.of(), master.hosts());
    assertEquals(0, root().getAllocatedMB());
    assertThrows(
        YarnException.class,
        () -> submit("q", app -> app.setApplicationTags(Set.of("fairweave.gang=many"))));
  }

  @Test
  void theRoomOfALaunchedContainerIsFreeOnceItsNodeHasStoppedIt() throws Exception {
    startFair("");
    nodes(1);
    Master master = unmanaged("q");
    Container first = master.allocate(any(2)).getAllocatedContainers().get(0);
    report(first.getId(), first.getNodeId(), ContainerState.RUNNING);
    master.release(1);
    assertEquals(List.of(), master.hosts());
    report(first.getId(), first.getNodeId(), ContainerState.COMPLETE);
    assertEquals(List.of("n1"), master.hosts());
  }

  @Test
  void aVictimHasNoticeBeforeItIsKilled() throws Exception {
    site.put("yarn.scheduler.fair.preemption", "true");
    startFair("<defaultFairSharePreemptionTimeout>1</defaultFairSharePreemptionTimeout>");
    nodes(4);
    Master victim = unmanaged("a");
    victim.allocate(any(4));
    Master claimant = unmanaged("b");
    claimant.allocate(any(1));
    pass(10);
    var noticed = victim.allocate().getPreemptionMessage().getStrictContract().getContainers();
    assertEquals(List.of(1, 4), List.of(noticed.size(), victim.running.size()));
    pass(20);
    assertEquals(List.of(3, 1), List.of(victim.hosts().size(), claimant.hosts().size()));
    assertEquals(noticed.iterator().next().getId(), victim.ended.get(0).getContainerId());
    assertEquals(ContainerExitStatus.PREEMPTED, victim.ended.get(0).getExitStatus());
  }

  @Test
  void aBadRequestIsRefusedAndHarmsNothing() throws Exception {
    startFair("");
    nodes(1);
    Master master =
        new Master(
            submit(
                "q",
                app -> {
                  app.setUnmanagedAM(true);
                  app.setApplicationName("\ud800");
                }));
    master.allocate(any(3));
    master.allocate(
        AllocateRequest.newBuilder()
            .resourceBlacklistRequest(ResourceBlacklistRequest.newInstance(List.of(""), List.of()))
            .build());
    ResourceRequest unranked = any(1);
    unranked.setPriority(null);
    assertThrows(YarnException.class, () -> master.allocate(unranked));
    nodes(1);
    assertEquals(List.of("n1", "n2"), master.hosts());
    assertThrows(YarnException.class, () -> master.allocate(ask("", 1, 1), any(1)));
    nodes(1);
    assertEquals(List.of("n1", "n2"), master.hosts());
  }

  @Test
  void aContainerThatIsCappedAtTheLargestNodeRunsThere() throws Exception {
    site.put("yarn.resourcemanager.work-preserving-recovery.scheduling-wait-ms", "0");
    startFair("");
    cluster.addNode("odd", "/r1", Resource.newInstance(7000, 8));
    Thread.sleep(2);
    ResourceRequest request = any(1);
    request.setCapability(Resource.newInstance(6500, 1));
    assertEquals(
        7000,
        unmanaged("q")
            .allocate(request)
            .getAllocatedContainers()
            .get(0)
            .getResource()
            .getMemorySize());
  }

  @Test
  void whatIsNotSupportedIsRefusedInWords() throws Exception {
    startFair("<queue name='shut'><maxResources>0 mb, 0 vcores</maxResources></queue>");
    nodes(8);
    Master master = unmanaged("q");
    ContainerId id = master.allocate(any(1)).getAllocatedContainers().get(0).getId();
    var larger =
        UpdateContainerRequest.newInstance(
            0, id, ContainerUpdateType.INCREASE_RESOURCE, gib(2), null);
    var errors = master.protocol.sendContainerUpdateRequest(List.of(larger)).getUpdateErrors();
    assertTrue(errors.get(0).getReason().contains("cannot change a running container"));
    var sizing = ResourceSizing.newInstance(1, gib(1));
    var refusal =
        assertThrows(
            YarnException.class,
            () ->
                master.protocol.allocateIntraAppAntiAffinity(
                    sizing, Priority.newInstance(1), 1, Set.of("a"), "a"));
    assertTrue(
        refusal.getMessage().toLowerCase(Locale.ROOT).contains("placement"), refusal.getMessage());
    RMApp shut = submit("shut", app -> {});
    assertEquals(RMAppState.FAILED, shut.getState());
    assertTrue(shut.getDiagnostics().toString().contains("root.shut"));
  }
}

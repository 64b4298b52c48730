package org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair;

import java.util.ArrayDeque;
import java.util.Deque;
import org.apache.hadoop.yarn.api.records.ApplicationAttemptId;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.NodeType;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.common.PendingAsk;
import org.apache.hadoop.yarn.server.scheduler.SchedulerRequestKey;
import org.apache.hadoop.yarn.util.resource.Resources;

/** Keeps the Fair Scheduler's books, but computes no share: it fills a node for the apps in turn. */
public final class DecidesNothing extends FairScheduler {
  private final Deque<FSAppAttempt> turns = new ArrayDeque<>();

  @Override protected void addApplicationAttempt(ApplicationAttemptId id, boolean inherits, boolean recovers) {
    super.addApplicationAttempt(id, inherits, recovers);
    turns.add(getSchedulerApp(id));
  }

  @Override public void update() {}

  @Override void attemptScheduling(FSSchedulerNode node) {
    for (int idle = 0; idle < turns.size(); idle++) {
      FSAppAttempt app = turns.element();
      for (SchedulerRequestKey key : app.getSchedulerKeys()) {
        PendingAsk ask = app.getPendingAsk(key, ResourceRequest.ANY);
        if (!Resources.fitsIn(ask.getPerAllocationResource(), node.getUnallocatedResource())) return;
        node.allocateContainer(app.allocate(NodeType.OFF_SWITCH, node, key, ask, null));
        idle = 0;
        break;
      }
      turns.add(turns.remove());
    }
  }
}

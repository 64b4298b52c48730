package fairweave.yarn;

import org.apache.hadoop.yarn.api.records.Priority;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerApplication;

/** One app, with its number in Rust. */
final class App extends SchedulerApplication<Attempt> {
  final long id;

  App(long id, QueueView queue, String user, Priority priority, boolean unmanaged) {
    super(queue, user, priority, unmanaged);
    this.id = id;
  }
}

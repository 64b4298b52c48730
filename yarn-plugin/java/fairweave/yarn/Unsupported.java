package fairweave.yarn;

import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.exceptions.YarnException;

/**
 * The features of a ResourceManager that fairweave lacks. With one turned on, it does not start.
 */
final class Unsupported {
  private static final String MONITOR = "yarn.resourcemanager.scheduler.monitor.";

  /** Each key, the value that turns its feature off, and the feature. */
  private static final String[][] FEATURES = {
    {"yarn.resourcemanager.reservation-system.enable", "false", "advance reservations"},
    {
      "yarn.resourcemanager.opportunistic-container-allocation.enabled",
      "false",
      "opportunistic containers"
    },
    {"yarn.nodemanager.distributed-scheduling.enabled", "false", "distributed scheduling"},
    {"yarn.resourcemanager.placement-constraints.handler", "disabled", "placement constraints"},
    {"yarn.scheduler.configuration.store.class", "file", "queues that are kept outside a file"},
    {
      "yarn.resourcemanager.application-tag-based-placement.enable",
      "false",
      "placement by an app's tags"
    },
    {
      "yarn.resourcemanager.scheduler.autocorrect.container.allocation",
      "false",
      "correcting an app's requests"
    },
    {"yarn.scheduler.app-placement-allocator.class", "", "another allocator of places"},
    {
      "yarn.authorization-provider",
      "org.apache.hadoop.yarn.security.ConfiguredYarnAuthorizer",
      "ACLs that are kept outside the queue file"
    },
  };

  /** The monitors whose work fairweave does itself. */
  private static final Pattern OWN_MONITORS =
      Pattern.compile(
          ".*\\.(ProportionalCapacityPreemption|AutoCreatedQueueDeletion|QueueManagementDynamicEdit)Policy");

  private Unsupported() {}

  static void check(Configuration conf) throws YarnException {
    List<String> problems = new ArrayList<>();
    for (String[] feature : FEATURES) {
      String value = conf.getTrimmed(feature[0], "");
      if (!value.isEmpty() && !value.equalsIgnoreCase(feature[1])) {
        problems.add(feature[2] + " (" + feature[0] + " is " + value + ")");
      }
    }
    if (conf.getBoolean(MONITOR + "enable", false)) {
      for (String monitor : conf.getTrimmedStrings(MONITOR + "policies")) {
        if (!OWN_MONITORS.matcher(monitor).matches()) {
          problems.add("the monitor " + monitor + " (" + MONITOR + "policies)");
        }
      }
    }
    if (!problems.isEmpty()) {
      throw new YarnException(
          "fairweave does not support "
              + String.join(", or ", problems)
              + ". Turn that off, or keep the stock scheduler");
    }
  }
}

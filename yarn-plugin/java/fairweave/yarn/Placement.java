package fairweave.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.Objects;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.ApplicationSubmissionContext;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.resourcemanager.placement.ApplicationPlacementContext;
import org.apache.hadoop.yarn.server.resourcemanager.placement.PlacementRule;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.ResourceScheduler;

/**
 * Has Rust place an app before Hadoop stores it. Hadoop checks submit ACLs only for its own
 * schedulers, so this is also where a stranger is refused.
 */
final class Placement extends PlacementRule {
  private static final String GANG_TAG = "fairweave.gang=";

  /** An app's leaf, and what its submission to the scheduler will need. */
  static final class Placed extends ApplicationPlacementContext {
    /** With the queue that it asked for. */
    final ObjectNode submission;

    final boolean recovered;

    private Placed(String path, ObjectNode submission, boolean recovered) {
      super(path);
      this.submission = submission;
      this.recovered = recovered;
    }
  }

  private final FairweaveScheduler scheduler;

  Placement(FairweaveScheduler scheduler) {
    this.scheduler = scheduler;
  }

  @Override
  public boolean initialize(ResourceScheduler unused) {
    return true;
  }

  @Override
  public Placed getPlacementForApp(ApplicationSubmissionContext app, String user)
      throws YarnException {
    return getPlacementForApp(app, user, false);
  }

  /** A recovered app stays where it was, whatever the rules and ACLs now say. */
  @Override
  public Placed getPlacementForApp(ApplicationSubmissionContext app, String user, boolean recovered)
      throws YarnException {
    ObjectNode submission = Json.user(UserGroupInformation.createRemoteUser(user));
    submission.put("name", Objects.toString(app.getApplicationName(), ""));
    submission.put("queue", Objects.toString(app.getQueue(), YarnConfiguration.DEFAULT_QUEUE_NAME));
    if (recovered) {
      return new Placed(submission.get("queue").asText(), submission, true);
    }
    if (app.getPriority() != null) {
      submission.put("priority", app.getPriority().getPriority());
    }
    try {
      if (app.getReservationID() != null) {
        throw new YarnException("fairweave has no advance reservations");
      }
      gangOf(app);
      JsonNode path = scheduler.locked(() -> scheduler.bridge.ask("place", submission));
      // Hadoop would keep a name that differs from the path only in its letters' case.
      app.setQueue(path.asText());
      return new Placed(path.asText(), submission, false);
    } catch (YarnException e) {
      throw new YarnException(app.getApplicationId() + " is refused: " + e.getMessage());
    }
  }

  /** How many of an app's containers start together; null if each starts alone. */
  static Integer gangOf(ApplicationSubmissionContext app) throws YarnException {
    for (String tag : app.getApplicationTags()) {
      if (tag.startsWith(GANG_TAG)) {
        String size = tag.substring(GANG_TAG.length());
        if (!size.matches("[1-9][0-9]{0,5}")) {
          throw new YarnException("the tag " + tag + " must give a size from 1 to 999999");
        }
        return Integer.valueOf(size);
      }
    }
    return null;
  }
}

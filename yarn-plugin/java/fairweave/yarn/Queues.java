package fairweave.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.MissingNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.fasterxml.jackson.databind.node.TextNode;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.QueueACL;
import org.apache.hadoop.yarn.api.records.QueueUserACLInfo;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.exceptions.YarnRuntimeException;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CSQueueMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FSQueueMetrics;

/** The views of the queues that Rust has. */
final class Queues {
  private static final String ROOT = "root";

  private final FairweaveScheduler scheduler;
  private final Map<String, QueueView> byPath = new ConcurrentHashMap<>();

  Queues(FairweaveScheduler scheduler) {
    this.scheduler = scheduler;
  }

  /** Null until the scheduler has started. */
  QueueView root() {
    return byPath.get(ROOT);
  }

  boolean isFair() {
    return scheduler.site.isFair();
  }

  QueueMetrics metricsOf(String path, QueueView parent) {
    boolean byUser = scheduler.site.hasUserMetrics();
    return isFair()
        ? FSQueueMetrics.forQueue(path, parent, byUser, scheduler.getConfig())
        : CSQueueMetrics.forQueue(path, parent, byUser, scheduler.getConfig());
  }

  /** A queue that exists, by any name that an app could give it. */
  QueueView find(String name) throws YarnException {
    QueueView known = byPath.get(name);
    return known != null ? known : scheduler.locked(() -> add(name));
  }

  private QueueView add(String name) throws YarnException {
    JsonNode settings = askSettings(name);
    String path = settings.get("path").asText();
    if (!settings.get("exists").asBoolean()) {
      throw new YarnException("no queue is named " + name + " just now");
    }
    if (!byPath.containsKey(path)) {
      QueueView parent = path.equals(ROOT) ? null : find(path.substring(0, path.lastIndexOf('.')));
      QueueView queue = new QueueView(this, parent, settings);
      byPath.put(path, queue);
      if (parent != null) {
        parent.children.put(path, queue);
      }
    }
    return byPath.get(path);
  }

  /**
   * Also those of a leaf that would be made on demand. Every field is missing if there is no such
   * queue.
   */
  JsonNode settingsOf(String name) {
    QueueView known = name == null ? root() : byPath.get(name);
    try {
      return known != null ? known.settings : scheduler.locked(() -> askSettings(name));
    } catch (YarnException unknown) {
      return MissingNode.getInstance();
    }
  }

  private JsonNode askSettings(String name) throws YarnException {
    return scheduler.bridge.ask("settings", TextNode.valueOf(name));
  }

  /** Reads every queue's figures, and after a reload their settings too. */
  void refresh(boolean reloaded) throws YarnException {
    Set<String> gone = new HashSet<>(byPath.keySet());
    for (JsonNode status : scheduler.bridge.ask("queues", Json.object())) {
      QueueView queue = find(status.get("path").asText());
      gone.remove(queue.getQueueName());
      if (reloaded) {
        queue.settings = askSettings(queue.getQueueName());
      }
      queue.status = status;
      queue.publishMetrics();
    }
    for (String path : gone) {
      QueueView queue = byPath.remove(path);
      queue.parent.children.remove(path);
      queue.status = MissingNode.getInstance();
      queue.publishMetrics();
    }
  }

  List<String> paths() {
    return new ArrayList<>(new TreeSet<>(byPath.keySet()));
  }

  /** What a user may do in each of these queues. No lock may be held. */
  List<QueueUserACLInfo> access(UserGroupInformation user, List<String> names) {
    ObjectNode call = Json.object().set("user", Json.user(user));
    call.set("queues", Json.texts(names));
    JsonNode rights;
    try {
      rights = scheduler.locked(() -> scheduler.bridge.ask("access", call));
    } catch (YarnException e) {
      throw new YarnRuntimeException(e);
    }
    List<QueueUserACLInfo> lists = new ArrayList<>();
    for (int i = 0; i < names.size(); i++) {
      List<QueueACL> allowed = new ArrayList<>();
      if (rights.get(i).get(0).asBoolean()) {
        allowed.add(QueueACL.SUBMIT_APPLICATIONS);
      }
      if (rights.get(i).get(1).asBoolean()) {
        allowed.add(QueueACL.ADMINISTER_QUEUE);
      }
      lists.add(QueueUserACLInfo.newInstance(names.get(i), allowed));
    }
    return lists;
  }
}

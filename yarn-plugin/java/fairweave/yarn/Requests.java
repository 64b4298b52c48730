package fairweave.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceRequest;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppEvent;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppEventType;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.placement.AppPlacementAllocator;
import org.apache.hadoop.yarn.server.scheduler.SchedulerRequestKey;

/** Keeps Rust up to date with the requests in Hadoop's books. */
final class Requests {
  /** All of an attempt's ResourceRequests with one priority and one allocationRequestId. */
  static final class Request {
    final Attempt attempt;
    final SchedulerRequestKey key;
    final boolean master;

    /** As Rust last heard them. */
    Resource size;

    String label;

    /** Its number in Rust; 0 while Rust does not have it. */
    private long id;

    /** Whether it names no host or rack, so that a new count says all. */
    private boolean plain;

    /** How many containers Rust has yet to grant. */
    private int count;

    private boolean changed;

    private Request(Attempt attempt, SchedulerRequestKey key) {
      this.attempt = attempt;
      this.key = key;
      master = attempt.isWaitingForAMContainer();
    }
  }

  /** Each request crosses with its app's whole blacklist. An app may have this many such names. */
  static final long LIMIT = 1_000_000;

  private final FairweaveScheduler scheduler;
  private final Map<Long, Request> live = new HashMap<>();
  private final List<Request> changed = new ArrayList<>();
  private long lastId;

  Requests(FairweaveScheduler scheduler) {
    this.scheduler = scheduler;
  }

  static boolean exceedsLimit(Attempt attempt, List<ResourceRequest> asks, List<String> avoided) {
    if (asks.isEmpty() && (avoided == null || avoided.isEmpty())) {
      return false;
    }
    long added =
        asks.stream()
            .map(SchedulerRequestKey::create)
            .distinct()
            .filter(key -> !attempt.requests.containsKey(key))
            .count();
    long names = attempt.avoided(false).size() + (avoided == null ? 0 : avoided.size());
    return (attempt.requests.size() + added) * names > LIMIT;
  }

  Request get(long id) {
    return live.get(id);
  }

  /** Notes that Hadoop's books have changed for a key, or will before the lock is released. */
  void touch(Attempt attempt, SchedulerRequestKey key) {
    touch(attempt.requests.computeIfAbsent(key, absent -> new Request(attempt, key)));
  }

  /** The same for all of an attempt's, in more than their counts. */
  void touchAll(Attempt attempt) {
    for (Request request : attempt.requests.values()) {
      request.plain = false;
      touch(request);
    }
  }

  private void touch(Request request) {
    if (!request.changed) {
      request.changed = true;
      changed.add(request);
    }
  }

  /** Forgets a request that has had its last grant, as Rust has. */
  void countGrant(Request request) {
    if (--request.count == 0) {
      live.remove(request.id);
      request.attempt.requests.remove(request.key);
    }
  }

  boolean hasNews() {
    return !changed.isEmpty();
  }

  void writeNews(ObjectNode batch) {
    if (changed.isEmpty()) {
      return;
    }
    ArrayNode counts = batch.putArray("counts");
    ArrayNode whole = batch.putArray("requests");
    for (Request request : changed) {
      request.changed = false;
      write(request, counts, whole);
    }
    changed.clear();
  }

  private void write(Request request, ArrayNode counts, ArrayNode whole) {
    Attempt attempt = request.attempt;
    AppPlacementAllocator<Node> books = attempt.getAppPlacementAllocator(request.key);
    Map<String, ResourceRequest> places =
        books == null ? Collections.emptyMap() : books.getResourceRequests();
    ResourceRequest any = places.get(ResourceRequest.ANY);
    int count = any == null ? 0 : any.getNumContainers();
    request.count = count;
    // In Rust a request keeps its size, so a new size is a new request.
    if (request.id != 0 && (count <= 0 || !request.size.equals(any.getCapability()))) {
      counts.add(request.id).add(0);
      live.remove(request.id);
      request.id = 0;
    }
    if (count <= 0) {
      attempt.requests.remove(request.key);
      return;
    }
    boolean anywhere = places.size() == 1 && any.getRelaxLocality();
    String label = any.getNodeLabelExpression();
    if (request.id != 0 && request.plain && anywhere && Objects.equals(label, request.label)) {
      counts.add(request.id).add(count);
      return;
    }
    if (request.id == 0) {
      request.id = ++lastId;
      live.put(request.id, request);
    }
    request.size = any.getCapability();
    request.label = label;
    request.plain = anywhere;
    ObjectNode json = whole.addObject().put("id", request.id).put("app", attempt.app.id);
    json.put("master", request.master).put("priority", request.key.getPriority().getPriority());
    json.put("label", label).put("count", count).put("relax", any.getRelaxLocality());
    json.set("size", Json.of(request.size));
    json.set("avoid", Json.texts(attempt.avoided(request.master)));
    ObjectNode named = json.putObject("places");
    for (ResourceRequest place : places.values()) {
      if (place != any && place.getNumContainers() > 0) {
        ObjectNode entry = named.putObject(place.getResourceName());
        entry.put("count", place.getNumContainers()).put("relax", place.getRelaxLocality());
      }
    }
  }

  /** Withdraws the requests that their queues refuse. A master is told at its next call. */
  void hear(JsonNode reply) {
    for (JsonNode refusal : reply.path("refused")) {
      Request request = live.get(refusal.get(0).asLong());
      if (request != null) {
        ResourceRequest none =
            ResourceRequest.newInstance(
                request.key.getPriority(),
                ResourceRequest.ANY,
                request.size,
                0,
                true,
                request.label);
        none.setAllocationRequestId(request.key.getAllocationRequestId());
        request.attempt.updateResourceRequests(Collections.singletonList(none));
        touch(request);
        String why = refusal.get(1).asText();
        if (request.master) {
          scheduler.send(
              new RMAppEvent(request.attempt.getApplicationId(), RMAppEventType.KILL, why));
        } else {
          request.attempt.refusal = why;
        }
      }
    }
  }
}

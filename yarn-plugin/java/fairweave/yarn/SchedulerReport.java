package fairweave.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceInformation;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;

/**
 * The reply of /ws/v1/cluster/scheduler, with the stock schedulers' names, so that tools keep
 * working.
 */
final class SchedulerReport {
  private SchedulerReport() {}

  static JsonNode of(Queues queues, Resource cluster) {
    if (queues.isFair()) {
      return Json.object()
          .put("type", "fairScheduler")
          .set("rootQueue", fair(queues.root(), cluster));
    }
    return capacity(queues.root()).put("type", "capacityScheduler");
  }

  private static ObjectNode fair(QueueView queue, Resource cluster) {
    ObjectNode row = common(queue).put("queueName", queue.getQueueName());
    row.put("schedulingPolicy", queue.status.path("policy").asText());
    row.put("maxApps", queue.maxRunningApps());
    row.put("preemptable", queue.settings.get("preemptable").asBoolean());
    row.set("minResources", amount(queue.amount("guarantee")));
    row.set("maxResources", amount(queue.amount("max")));
    row.set("usedResources", amount(Json.resource(queue.status.path("used"))));
    row.set("steadyFairResources", amount(queue.amount("steady_share")));
    row.set("fairResources", amount(queue.amount("fair_share")));
    row.set("clusterResources", amount(cluster));
    if (queue.isLeaf()) {
      return withApps(
          row.put("type", "fairSchedulerLeafQueueInfo"), queue, "numActiveApps", "numPendingApps");
    }
    ArrayNode children = row.putObject("childQueues").putArray("queue");
    queue.children.values().forEach(child -> children.add(fair(child, cluster)));
    return row;
  }

  private static ObjectNode capacity(QueueView queue) {
    Resource guarantee = queue.amount("guarantee");
    Resource used = queue.amount("used");
    ObjectNode row = common(queue).put("queueName", queue.shortName());
    row.put("queuePath", queue.getQueueName()).put("state", queue.state().name());
    row.put("capacity", 100 * queue.relative("guarantee"));
    row.put("maxCapacity", 100 * queue.relative("max"));
    row.put("usedCapacity", 100 * QueueView.part(used, guarantee));
    row.put("absoluteCapacity", 100 * queue.absolute(guarantee));
    row.put("absoluteMaxCapacity", 100 * queue.absolute(queue.amount("max")));
    row.put("absoluteUsedCapacity", 100 * queue.absolute(used));
    row.put("numApplications", queue.status.path("apps").asLong());
    row.set("resourcesUsed", amount(Json.resource(queue.status.path("used"))));
    row.set("minEffectiveCapacity", amount(guarantee));
    row.set("maxEffectiveCapacity", amount(queue.amount("max")));
    row.set("nodeLabels", Json.texts(queue.getAccessibleNodeLabels()));
    if (queue.isLeaf()) {
      row.put("type", "capacitySchedulerLeafQueueInfo");
      row.put("numContainers", queue.getMetrics().getAllocatedContainers());
      return withApps(row, queue, "numActiveApplications", "numPendingApplications");
    }
    ArrayNode children = row.putObject("queues").putArray("queue");
    queue.children.values().forEach(child -> children.add(capacity(child)));
    return row;
  }

  private static ObjectNode common(QueueView queue) {
    QueueMetrics metrics = queue.getMetrics();
    ObjectNode row = Json.object().put("allocatedContainers", metrics.getAllocatedContainers());
    row.put("pendingContainers", metrics.getPendingContainers());
    return row.put("reservedContainers", metrics.getReservedContainers());
  }

  private static ObjectNode withApps(
      ObjectNode row, QueueView leaf, String active, String pending) {
    return row.put(active, leaf.getMetrics().getAppsRunning())
        .put(pending, leaf.getMetrics().getAppsPending());
  }

  private static ObjectNode amount(Resource amount) {
    ObjectNode json =
        Json.object().put("memory", amount.getMemorySize()).put("vCores", amount.getVirtualCores());
    ArrayNode all = json.putObject("resourceInformations").putArray("resourceInformation");
    for (ResourceInformation entry : amount.getResources()) {
      all.addObject()
          .put("name", entry.getName())
          .put("units", entry.getUnits())
          .put("value", entry.getValue());
    }
    return json;
  }
}

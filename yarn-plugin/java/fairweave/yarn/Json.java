package fairweave.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Collection;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.ResourceInformation;
import org.apache.hadoop.yarn.util.resource.Resources;

/** Translates between Hadoop's values and those of the wire, which src/wire.rs describes. */
final class Json {
  static final ObjectMapper MAPPER = new ObjectMapper();

  private static final String MEMORY = "memory";

  private Json() {}

  static ObjectNode object() {
    return MAPPER.createObjectNode();
  }

  /** By way of a string, whose encoder replaces a lone surrogate. Rust would not read one. */
  static byte[] bytes(JsonNode json) throws IOException {
    return MAPPER.writeValueAsString(json).getBytes(StandardCharsets.UTF_8);
  }

  static ArrayNode array() {
    return MAPPER.createArrayNode();
  }

  static ArrayNode texts(Collection<String> texts) {
    ArrayNode array = array();
    texts.forEach(array::add);
    return array;
  }

  static ObjectNode of(Resource resource) {
    ObjectNode amounts = object();
    for (ResourceInformation entry : resource.getResources()) {
      if (entry.getValue() > 0) {
        amounts.put(nameOf(entry), entry.getValue());
      }
    }
    return amounts;
  }

  /** A resource that is left out is zero. */
  static Resource resource(JsonNode amounts) {
    Resource resource = Resource.newInstance(0, 0);
    ResourceInformation[] entries = resource.getResources();
    for (int i = 0; i < entries.length; i++) {
      resource.setResourceValue(i, amounts.path(nameOf(entries[i])).asLong());
    }
    return resource;
  }

  /** Lowers a resource to the limits that are stated. */
  static Resource within(Resource resource, JsonNode limits) {
    Resource least = Resources.clone(resource);
    ResourceInformation[] entries = least.getResources();
    for (int i = 0; i < entries.length; i++) {
      long limit = limits.path(nameOf(entries[i])).asLong(Long.MAX_VALUE);
      least.setResourceValue(i, Math.min(entries[i].getValue(), limit));
    }
    return least;
  }

  /** Looking up the groups can be slow, so no lock may be held. */
  static ObjectNode user(UserGroupInformation user) {
    ObjectNode json = object().put("user", user.getShortUserName());
    return json.set("groups", texts(Arrays.asList(user.getGroupNames())));
  }

  private static String nameOf(ResourceInformation entry) {
    return entry.getName().equals(ResourceInformation.MEMORY_URI) ? MEMORY : entry.getName();
  }
}

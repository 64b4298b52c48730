package fairweave.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.URL;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Pattern;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.io.IOUtils;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.conf.ConfigurationProvider;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacitySchedulerConfiguration;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairSchedulerConfiguration;
import org.apache.hadoop.yarn.util.resource.DominantResourceCalculator;
import org.apache.hadoop.yarn.util.resource.ResourceCalculator;

/** Finds the settings and the queue file where the stock schedulers do, for Rust to read. */
final class Site {
  static final String RECORD = "yarn.scheduler.fairweave.record-dir";

  private static final String FAIR = "yarn.scheduler.fair.";
  private static final String CAPACITY = "yarn.scheduler.capacity.";
  private static final String QUEUES = "yarn.scheduler.fairweave.queues";
  private static final String ALLOCATION_FILE = FAIR + "allocation.file";
  private static final String RULES_FILE = CAPACITY + "mapping-rule-json-file";
  private static final String AT_ONCE = CAPACITY + "schedule-asynchronously.enable";

  /** The keys that bear on scheduling. */
  private static final Pattern READ =
      Pattern.compile(
          "yarn\\.(scheduler\\.|resource-types|acl\\.enable|cluster\\.max-application-priority"
              + "|resourcemanager\\.(scheduler\\.(class|monitor)|monitor|nodemanagers\\.heartbeat-interval-ms)).*");

  /** Those that Hadoop reads only at its start, or that this class acts on itself. */
  private static final Pattern FIXED =
      Pattern.compile(
          ".*(minimum-allocation|increment-allocation).*|yarn\\.resource-types(\\..*\\.units)?"
              + "|yarn\\.scheduler\\.fairweave\\..*|yarn\\.resourcemanager\\.scheduler\\.class");

  private static final Pattern OWN =
      Pattern.compile(".*\\.(schedule-asynchronously\\.enable|user-metrics\\.enable)");

  private final ConfigurationProvider provider;

  /** The site's settings at the start. */
  private final Configuration first;

  /** The site's settings in force, and Capacity's file over them. */
  private volatile Configuration settings;

  private volatile boolean fair;

  /** Null if there is none. If it goes, every queue and ACL must not go with it. */
  private String queueFile;

  /** Of Fair's file, when it was last read. */
  private long modified;

  Site(Configuration conf, ConfigurationProvider provider) throws IOException, YarnException {
    this.provider = provider;
    first = new Configuration(conf);
    add(first, YarnConfiguration.RESOURCE_TYPES_CONFIGURATION_FILE);
    settings = first;
  }

  /** False if there is no such file. */
  private boolean add(Configuration conf, String name) throws IOException, YarnException {
    InputStream file = provider.getConfigurationInputStream(first, name);
    if (file != null) {
      conf.addResource(file, name);
    }
    return file != null;
  }

  /** Starts Rust's scheduler. */
  void open(Bridge bridge) throws IOException, YarnException {
    Configuration whole = new Configuration(first);
    ObjectNode conf = read(whole);
    String file = bridge.open(conf, first.getTrimmed(RECORD));
    queueFile = keptIn(conf, file);
    fair =
        !file.equals(YarnConfiguration.CS_CONFIGURATION_FILE)
            && !file.equals(YarnConfiguration.YARN_SITE_CONFIGURATION_FILE);
    // Hadoop's metrics and rounding depend on the kind of file, so a reload must not change that.
    first.set(QUEUES, fair ? "fair" : "capacity");
    settings = whole;
  }

  /** Reads the files again. The site's settings are those of the start, with these over them. */
  void reload(Configuration site, FairweaveScheduler scheduler) throws IOException, YarnException {
    Configuration whole = new Configuration(first);
    for (Map.Entry<String, String> entry : site) {
      if (READ.matcher(entry.getKey()).matches() && !FIXED.matcher(entry.getKey()).matches()) {
        whole.set(entry.getKey(), entry.getValue());
      }
    }
    ObjectNode conf = read(whole);
    if (queueFile != null
        && keptIn(conf, queueFile) == null
        && (!fair || conf.get("texts").isEmpty())) {
      throw new YarnException(queueFile + " is missing");
    }
    queueFile = keptIn(conf, scheduler.locked(() -> scheduler.bridge.reload(conf)));
    settings = whole;
  }

  /**
   * The name, if the conf folder has that file. Without a queue file, Rust makes up an empty one.
   */
  private static String keptIn(JsonNode conf, String name) {
    return conf.get("texts").has(name) || conf.get("properties").has(name) ? name : null;
  }

  /** The conf folder as Rust takes it. It adds Capacity's file to the settings. */
  private ObjectNode read(Configuration whole) throws IOException, YarnException {
    ObjectNode conf = Json.object();
    ObjectNode properties = conf.putObject("properties");
    ObjectNode texts = conf.putObject("texts");
    ObjectNode site = keys(whole, whole);
    properties.set(YarnConfiguration.YARN_SITE_CONFIGURATION_FILE, site);
    String kind = whole.getTrimmed(QUEUES, "").toLowerCase(Locale.ROOT);
    org.apache.hadoop.fs.Path allocations = kind.equals("capacity") ? null : allocationFile(whole);
    if (allocations != null) {
      FileSystem files = allocations.getFileSystem(whole);
      modified = files.getFileStatus(allocations).getModificationTime();
      texts.put(allocations.getName(), text(files.open(allocations)));
      site.put(ALLOCATION_FILE, allocations.getName());
    }
    Configuration capacity = new Configuration(false);
    if (!kind.equals("fair") && add(capacity, YarnConfiguration.CS_CONFIGURATION_FILE)) {
      whole.addResource(capacity);
      properties.set(YarnConfiguration.CS_CONFIGURATION_FILE, keys(capacity, whole));
      Path rules = Paths.get(whole.getTrimmed(RULES_FILE, ""));
      if (Files.isRegularFile(rules)) {
        texts.put(rules.getFileName().toString(), text(Files.newInputStream(rules)));
      }
    }
    return conf;
  }

  /** The keys that a file sets, with their variables filled in. */
  private static ObjectNode keys(Configuration file, Configuration whole) {
    ObjectNode keys = Json.object();
    for (Map.Entry<String, String> entry : file) {
      String key = entry.getKey();
      String[] sources = file.getPropertySources(key);
      boolean isDefault = sources != null && Arrays.asList(sources).contains("yarn-default.xml");
      if (READ.matcher(key).matches() && !isDefault && !OWN.matcher(key).matches()) {
        keys.put(key, whole.get(key));
      }
    }
    return keys;
  }

  /** Null if there is none. A relative name is looked for on the class path. */
  private static org.apache.hadoop.fs.Path allocationFile(Configuration conf) throws IOException {
    String name = conf.getTrimmed(ALLOCATION_FILE, "fair-scheduler.xml");
    org.apache.hadoop.fs.Path path = new org.apache.hadoop.fs.Path(name);
    if (!path.isAbsolute()) {
      URL found = conf.getResource(name);
      return found == null
          ? null
          : new org.apache.hadoop.fs.Path(found.getProtocol(), null, found.getPath());
    }
    if (path.isAbsoluteAndSchemeAuthorityNull()) {
      path = new org.apache.hadoop.fs.Path("file", null, name);
    }
    return path.getFileSystem(conf).exists(path) ? path : null;
  }

  private static String text(InputStream file) throws IOException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    IOUtils.copyBytes(file, bytes, 1 << 16, true);
    return new String(bytes.toByteArray(), StandardCharsets.UTF_8);
  }

  /** Whether Fair's file has changed, and has then been left alone for long enough to be whole. */
  boolean hasChanged(long quietMillis) throws IOException {
    org.apache.hadoop.fs.Path file = fair ? allocationFile(settings) : null;
    if (file == null) {
      return false;
    }
    long time = file.getFileSystem(settings).getFileStatus(file).getModificationTime();
    return time != modified && time + quietMillis < System.currentTimeMillis();
  }

  Configuration settings() {
    return settings;
  }

  boolean isFair() {
    return fair;
  }

  boolean hasUserMetrics() {
    return fair || settings.getBoolean(CAPACITY + "user-metrics.enable", false);
  }

  /** If not, grants are made only when some node sends a heartbeat. */
  boolean grantsAtOnce() {
    return settings.getBoolean(AT_ONCE, true);
  }

  ResourceCalculator calculator() {
    return fair
        ? new DominantResourceCalculator()
        : new CapacitySchedulerConfiguration(settings, false).getResourceCalculator();
  }

  /** What a container's size is rounded to. */
  Resource increment(Resource minimum) {
    return fair ? new FairSchedulerConfiguration(settings).getIncrementAllocation() : minimum;
  }
}

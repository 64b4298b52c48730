package fairweave.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.hadoop.util.ExitUtil;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.exceptions.YarnRuntimeException;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The one way to the scheduler in Rust. Ends of containers and changes of requests gather in Java,
 * and cross with the next call. All of it needs the scheduler's lock.
 */
final class Bridge {
  private static final Logger LOG = LoggerFactory.getLogger(Bridge.class);
  private static final AtomicLong HANDLES = new AtomicLong();

  private final long handle = HANDLES.incrementAndGet();
  private final FairweaveScheduler scheduler;
  private boolean open;

  /** Whether Rust was told anything since it last made grants. */
  private boolean told;

  private long deadline = Long.MAX_VALUE;

  Bridge(FairweaveScheduler scheduler) {
    this.scheduler = scheduler;
  }

  /** Gives the name of the queue file. With a null folder, nothing is recorded. */
  String open(ObjectNode conf, String recordIn) throws IOException, YarnException {
    Native.load();
    ObjectNode start = Json.object().put("now", scheduler.getClock().getTime());
    start.put("record", recordIn).set("conf", conf);
    byte[] reply = Native.open(handle, Json.bytes(start));
    String file = loaded(answer(Json.MAPPER.readTree(reply)));
    open = true;
    return file;
  }

  /** Gives the name of the queue file. A refused reload changes nothing. */
  String reload(ObjectNode conf) throws YarnException {
    return loaded(call("reload", conf));
  }

  private static String loaded(JsonNode answer) {
    answer.get("warnings").forEach(warning -> LOG.warn("{}", warning.asText()));
    return answer.get("file").asText();
  }

  void close() {
    open = false;
    Native.close(handle);
  }

  /** Makes a call that may change something. One that is refused does not. */
  JsonNode call(String name, JsonNode arguments) throws YarnException {
    told = true;
    return ask(name, arguments);
  }

  /** Makes a call that only reads. */
  JsonNode ask(String name, JsonNode arguments) throws YarnException {
    ObjectNode batch = Json.object();
    batch.putObject("call").set(name, arguments);
    return answer(exchange(batch, false));
  }

  /** Makes a call that is refused only once the scheduler has stopped. */
  JsonNode must(String name, JsonNode arguments) {
    try {
      return call(name, arguments);
    } catch (YarnException e) {
      throw new YarnRuntimeException(e);
    }
  }

  /** Makes every grant that is possible, if anything has changed or is due. */
  void schedule() {
    if (open && isDue()) {
      exchange(Json.object(), true);
    }
  }

  /** Passes on an app's requests, makes grants if it may, and gives the app's headroom. */
  Resource allocate(long app, boolean mayGrant) {
    JsonNode reply = exchange(Json.object().put("headroom", app), mayGrant && isDue());
    return Json.resource(reply.path("headroom"));
  }

  private boolean isDue() {
    return told || hasNews() || deadline <= scheduler.getClock().getTime();
  }

  private boolean hasNews() {
    return scheduler.containers.hasNews() || scheduler.requests.hasNews();
  }

  private JsonNode exchange(ObjectNode batch, boolean grants) {
    if (!open) {
      return Json.object().put("error", "the scheduler has stopped");
    }
    try {
      told = !grants && (told || hasNews());
      scheduler.containers.writeNews(batch);
      scheduler.requests.writeNews(batch);
      batch.put("now", scheduler.getClock().getTime()).put("schedule", grants);
      byte[] bytes = Native.exchange(handle, Json.bytes(batch));
      JsonNode reply = Json.MAPPER.readTree(bytes);
      deadline = reply.path("deadline").asLong(Long.MAX_VALUE);
      reply.path("warnings").forEach(warning -> LOG.warn("{}", warning.asText()));
      scheduler.containers.hear(reply);
      scheduler.requests.hear(reply);
      scheduler.nodes.publishFreeRoom();
      return reply;
    } catch (IOException | RuntimeException | Error e) {
      // The two halves may now disagree. Shutdown hooks would go on using them, so none may run.
      String message =
          "fairweave has failed, so the ResourceManager stops. Its stored state is intact, and"
              + " a restart recovers the apps as usual. The cause: "
              + e;
      LOG.error(message, e);
      open = false;
      ExitUtil.halt(1, message);
      throw new YarnRuntimeException(message, e);
    }
  }

  private static JsonNode answer(JsonNode reply) throws YarnException {
    if (reply.has("error")) {
      throw new YarnException(reply.get("error").asText());
    }
    return reply.path("answer");
  }
}

package fairweave.yarn;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.StringWriter;
import java.util.Iterator;
import javax.inject.Inject;
import javax.inject.Named;
import javax.inject.Singleton;
import javax.ws.rs.GET;
import javax.ws.rs.Produces;
import javax.ws.rs.core.MediaType;
import javax.xml.XMLConstants;
import javax.xml.stream.XMLOutputFactory;
import javax.xml.stream.XMLStreamException;
import javax.xml.stream.XMLStreamWriter;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import org.apache.hadoop.yarn.server.resourcemanager.webapp.RMWSConsts;
import org.apache.hadoop.yarn.server.resourcemanager.webapp.RMWebServices;
import org.apache.hadoop.yarn.server.resourcemanager.webapp.dao.SchedulerInfo;
import org.apache.hadoop.yarn.server.resourcemanager.webapp.dao.SchedulerTypeInfo;
import org.apache.hadoop.yarn.util.YarnVersionInfo;

/** Hadoop's REST API, whose route for the scheduler knows only the stock ones. */
@Singleton
@javax.ws.rs.Path(RMWSConsts.RM_WEB_SERVICE_PATH)
public class SchedulerService extends RMWebServices {
  private final ResourceManager manager;

  /** Jersey calls this. */
  @Inject
  public SchedulerService(@Named("rm") ResourceManager manager, @Named("conf") Configuration conf) {
    super(manager, conf);
    this.manager = manager;
  }

  /** For Hadoop 3.4, in which Guice makes the service from bindings that have no names. */
  @Singleton
  @javax.ws.rs.Path(RMWSConsts.RM_WEB_SERVICE_PATH)
  public static class ForGuice extends SchedulerService {
    /** Guice calls this. */
    @Inject
    public ForGuice(ResourceManager manager, Configuration conf) {
      super(manager, conf);
    }
  }

  /** An operator's own service stays. */
  static void install(Configuration conf) {
    Class<?> service =
        YarnVersionInfo.getVersion().startsWith("3.4.") ? ForGuice.class : SchedulerService.class;
    conf.setIfUnset(YarnConfiguration.YARN_WEBAPP_CUSTOM_WEBSERVICE_CLASS, service.getName());
  }

  /** With an annotation of its own, this no longer inherits its route. */
  @Override
  @Produces(MediaType.APPLICATION_JSON)
  public SchedulerTypeInfo getSchedulerInfo() {
    return new SchedulerTypeInfo(new SchedulerInfo(manager));
  }

  /** The queue tree, as JSON unless the caller prefers XML. */
  @GET
  @javax.ws.rs.Path(RMWSConsts.SCHEDULER)
  @Produces({
    MediaType.APPLICATION_JSON + ";charset=utf-8",
    MediaType.APPLICATION_XML + ";charset=utf-8"
  })
  public javax.ws.rs.core.Response getQueues(
      @javax.ws.rs.core.Context javax.ws.rs.core.HttpHeaders headers)
      throws XMLStreamException, YarnException {
    JsonNode info = ((FairweaveScheduler) manager.getResourceScheduler()).describe();
    JsonNode scheduler = Json.object().set("schedulerInfo", info);
    if (!headers.getAcceptableMediaTypes().get(0).getSubtype().equals("xml")) {
      String json = Json.object().set("scheduler", scheduler).toString();
      return javax.ws.rs.core.Response.ok(json, MediaType.APPLICATION_JSON + ";charset=utf-8")
          .build();
    }
    StringWriter text = new StringWriter();
    XMLStreamWriter xml = XMLOutputFactory.newFactory().createXMLStreamWriter(text);
    write("scheduler", scheduler, xml);
    xml.close();
    return javax.ws.rs.core.Response.ok(
            text.toString(), MediaType.APPLICATION_XML + ";charset=utf-8")
        .build();
  }

  private static void write(String name, JsonNode value, XMLStreamWriter xml)
      throws XMLStreamException {
    if (value.isArray()) {
      for (JsonNode item : value) {
        write(name, item, xml);
      }
      return;
    }
    xml.writeStartElement(name);
    if (value.has("type")) {
      xml.writeNamespace("xsi", XMLConstants.W3C_XML_SCHEMA_INSTANCE_NS_URI);
      xml.writeAttribute(
          "xsi", XMLConstants.W3C_XML_SCHEMA_INSTANCE_NS_URI, "type", value.get("type").asText());
    }
    for (Iterator<String> fields = value.fieldNames(); fields.hasNext(); ) {
      String field = fields.next();
      if (!field.equals("type")) {
        write(field, value.get(field), xml);
      }
    }
    xml.writeCharacters(value.asText());
    xml.writeEndElement();
  }
}

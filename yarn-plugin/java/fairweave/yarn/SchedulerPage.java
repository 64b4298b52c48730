package fairweave.yarn;

import com.google.inject.Inject;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.records.ApplicationAccessType;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.QueueMetrics;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerApplication;
import org.apache.hadoop.yarn.server.resourcemanager.webapp.MetricsOverviewTable;
import org.apache.hadoop.yarn.server.resourcemanager.webapp.RMAppsBlock;
import org.apache.hadoop.yarn.server.resourcemanager.webapp.RmView;
import org.apache.hadoop.yarn.webapp.SubView;
import org.apache.hadoop.yarn.webapp.hamlet2.Hamlet;
import org.apache.hadoop.yarn.webapp.view.HtmlBlock;

/** The web page /cluster/scheduler: the queues, and below them the live apps. */
public final class SchedulerPage extends RmView {
  /** An operator's own page stays. */
  static void install(Configuration conf) {
    conf.setIfUnset(
        YarnConfiguration.YARN_HTTP_WEBAPP_SCHEDULER_PAGE, SchedulerPage.class.getName());
  }

  @Override
  protected Class<? extends SubView> content() {
    return QueueTable.class;
  }

  /** The page's content. */
  public static final class QueueTable extends HtmlBlock {
    private static final String[] HEADINGS = {
      "Queue",
      "State",
      "Policy",
      "Running apps",
      "Waiting apps",
      "Used",
      "Share",
      "Guarantee",
      "Maximum",
      "Containers asked for"
    };

    private final ResourceManager manager;
    private final FairweaveScheduler scheduler;

    @Inject
    QueueTable(ResourceManager manager) {
      this.manager = manager;
      scheduler = (FairweaveScheduler) manager.getResourceScheduler();
    }

    @Override
    protected void render(Block html) {
      html.__(MetricsOverviewTable.class);
      html.h3("Queues");
      html.p().__("Amounts are of the nodes with no label.").__();
      Hamlet.TR<Hamlet.THEAD<Hamlet.TABLE<Hamlet>>> head =
          html.table("#queues")
              .$style("width:100%;margin-bottom:1em")
              .thead()
              .$class("ui-widget-header")
              .tr();
      for (String heading : HEADINGS) {
        head.th().$class("ui-state-default").__(heading).__();
      }
      Hamlet.TBODY<Hamlet.TABLE<Hamlet>> body = head.__().__().tbody().$class("ui-widget-content");
      addRows(body, scheduler.queues.root());
      body.__().__();
      // Hadoop's own diagnostics hide these in an attempt that was recovered.
      html.h3("Why apps wait");
      Hamlet.TABLE<Hamlet> waits = html.table("#waits").$style("margin-bottom:1em");
      for (SchedulerApplication<Attempt> app : scheduler.getSchedulerApplications().values()) {
        Attempt attempt = app.getCurrentAppAttempt();
        String reason = attempt == null ? null : attempt.reason;
        if (reason != null && mayView(attempt.getApplicationId())) {
          waits.tr().td(attempt.getApplicationId().toString()).td(reason).__();
        }
      }
      waits.__();
      html.__(RMAppsBlock.class);
    }

    /** As for the app's diagnostics. */
    private boolean mayView(ApplicationId id) {
      UserGroupInformation user =
          getCallerUGI() == null ? UserGroupInformation.createRemoteUser("nobody") : getCallerUGI();
      RMApp app = manager.getRMContext().getRMApps().get(id);
      return app != null
          && manager
              .getApplicationACLsManager()
              .checkAccess(user, ApplicationAccessType.VIEW_APP, app.getUser(), id);
    }

    private static void addRows(Hamlet.TBODY<Hamlet.TABLE<Hamlet>> body, QueueView queue) {
      QueueMetrics metrics = queue.getMetrics();
      body.tr()
          .td(queue.getQueueName())
          .td(queue.state().name())
          .td(queue.status.path("policy").asText())
          .td(String.valueOf(metrics.getAppsRunning()))
          .td(String.valueOf(metrics.getAppsPending()))
          .td(queue.amount("used").toString())
          .td(queue.amount("fair_share").toString())
          .td(queue.amount("guarantee").toString())
          .td(queue.amount("max").toString())
          .td(String.valueOf(metrics.getPendingContainers()))
          .__();
      queue.children.values().forEach(child -> addRows(body, child));
    }
  }
}

<configuration>
  <!-- The one line that puts fairweave in charge. -->
  <property><name>yarn.resourcemanager.scheduler.class</name><value>fairweave.yarn.FairweaveScheduler</value></property>

  <!-- Two nodes of 3 GiB. Each NodeManager is given its own loopback address as ${node}. -->
  <property><name>yarn.nodemanager.resource.memory-mb</name><value>3072</value></property>
  <property><name>yarn.nodemanager.resource.cpu-vcores</name><value>12</value></property>
  <property><name>yarn.scheduler.minimum-allocation-mb</name><value>256</value></property>
  <property><name>yarn.resource-types.memory-mb.increment-allocation</name><value>256</value></property>
  <property><name>yarn.nodemanager.hostname</name><value>${node}</value></property>
  <property><name>yarn.nodemanager.address</name><value>${node}:23041</value></property>
  <property><name>yarn.nodemanager.localizer.address</name><value>${node}:23040</value></property>
  <property><name>yarn.nodemanager.webapp.address</name><value>${node}:23042</value></property>
  <property><name>yarn.nodemanager.local-dirs</name><value>@STATE@/${node}/local</value></property>
  <property><name>yarn.nodemanager.log-dirs</name><value>@STATE@/${node}/logs</value></property>
  <property><name>yarn.nodemanager.aux-services</name><value>mapreduce_shuffle</value></property>
  <property><name>yarn.nodemanager.vmem-check-enabled</name><value>false</value></property>
  <property><name>yarn.nodemanager.disk-health-checker.enable</name><value>false</value></property>
  <property><name>yarn.nodemanager.env-whitelist</name><value>JAVA_HOME,JAVA_TOOL_OPTIONS,PATH,LANG,FAIRWEAVE_MEMBER_OF</value></property>
  <property><name>yarn.application.classpath</name><value>@STATE@/conf,@LIB@/*</value></property>

  <!-- The ResourceManager. -->
  <property><name>yarn.resourcemanager.hostname</name><value>127.0.0.1</value></property>
  <property><name>yarn.resourcemanager.address</name><value>127.0.0.1:23032</value></property>
  <property><name>yarn.resourcemanager.scheduler.address</name><value>127.0.0.1:23030</value></property>
  <property><name>yarn.resourcemanager.resource-tracker.address</name><value>127.0.0.1:23031</value></property>
  <property><name>yarn.resourcemanager.admin.address</name><value>127.0.0.1:23033</value></property>
  <property><name>yarn.resourcemanager.webapp.address</name><value>127.0.0.1:23088</value></property>
  <property><name>yarn.node-labels.enabled</name><value>true</value></property>
  <property><name>yarn.node-labels.fs-store.root-dir</name><value>file://@STATE@/labels</value></property>
  <property><name>yarn.node-attribute.fs-store.root-dir</name><value>file://@STATE@/attributes</value></property>

  <!-- Jobs outlive a restart of it, and nobody waits long for that or for a lost node. -->
  <property><name>yarn.resourcemanager.recovery.enabled</name><value>true</value></property>
  <property><name>yarn.resourcemanager.store.class</name><value>org.apache.hadoop.yarn.server.resourcemanager.recovery.FileSystemRMStateStore</value></property>
  <property><name>yarn.resourcemanager.fs.state-store.uri</name><value>file://@STATE@/store</value></property>
  <property><name>yarn.resourcemanager.connect.retry-interval.ms</name><value>1000</value></property>
  <property><name>yarn.nm.liveness-monitor.expiry-interval-ms</name><value>15000</value></property>
  <property><name>yarn.client.nodemanager-connect.max-wait-ms</name><value>5000</value></property>
  <property><name>yarn.client.nodemanager-connect.retry-interval-ms</name><value>1000</value></property>
  <property><name>ipc.client.connect.max.retries</name><value>1</value></property>
</configuration>

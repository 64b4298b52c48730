<?xml version="1.0"?>
<!-- Three teams share one cluster. workload.toml, beside this file, is a busy morning on it. -->
<configuration>
  <property><name>yarn.scheduler.capacity.root.queues</name><value>etl,adhoc,ml</value></property>
  <property><name>yarn.scheduler.capacity.maximum-am-resource-percent</name><value>0.2</value></property>

  <property><name>yarn.scheduler.capacity.root.etl.capacity</name><value>50</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.maximum-capacity</name><value>60</value></property>
  <property><name>yarn.scheduler.capacity.root.etl.user-limit-factor</name><value>2</value></property>

  <property><name>yarn.scheduler.capacity.root.adhoc.capacity</name><value>20</value></property>
  <property><name>yarn.scheduler.capacity.root.adhoc.maximum-am-resource-percent</name><value>0.05</value></property>

  <property><name>yarn.scheduler.capacity.root.ml.capacity</name><value>30</value></property>
  <property><name>yarn.scheduler.capacity.root.ml.max-parallel-apps</name><value>1</value></property>
</configuration>

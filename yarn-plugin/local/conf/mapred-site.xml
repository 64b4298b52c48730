<configuration>
  <property><name>mapreduce.framework.name</name><value>yarn</value></property>
  <property><name>mapreduce.application.classpath</name><value>@LIB@/*</value></property>
  <property><name>mapreduce.shuffle.port</name><value>23043</value></property>
  <property><name>yarn.app.mapreduce.am.staging-dir</name><value>@STATE@/staging</value></property>

  <!-- Sizes for small nodes. -->
  <property><name>yarn.app.mapreduce.am.resource.mb</name><value>768</value></property>
  <property><name>yarn.app.mapreduce.am.command-opts</name><value>-Xmx400m</value></property>
  <property><name>mapreduce.map.memory.mb</name><value>512</value></property>
  <property><name>mapreduce.reduce.memory.mb</name><value>512</value></property>
  <property><name>mapreduce.task.io.sort.mb</name><value>16</value></property>
</configuration>

<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
  <property><name>part</name><value>100</value><final>true</final></property>
  <property name="yarn.scheduler.capacity.root.queues" value="a"/>
  <xi:include href="absent.xml"><xi:fallback>
    <property><name>yarn.scheduler.capacity.root.a.capacity</name><value>${part}</value></property>
  </xi:fallback></xi:include>
</configuration>

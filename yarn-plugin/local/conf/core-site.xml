<configuration>
  <property><name>fs.defaultFS</name><value>file:///</value></property>
  <property><name>hadoop.tmp.dir</name><value>@STATE@/tmp</value></property>

  <!-- A task would move the one shared file system away from its own folder, where its files are. -->
  <property><name>fs.file.impl.disable.cache</name><value>true</value></property>
</configuration>

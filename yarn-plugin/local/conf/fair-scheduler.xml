<allocations>
  <queueMaxAMShareDefault>-1</queueMaxAMShareDefault>
  <queue name="default"/>
  <queue name="etl">
    <weight>3</weight>
  </queue>
  <queue name="adhoc">
    <maxResources>1024 mb, 4 vcores</maxResources>
  </queue>
  <queuePlacementPolicy>
    <rule name="specified" create="false"/>
    <rule name="default"/>
  </queuePlacementPolicy>
</allocations>

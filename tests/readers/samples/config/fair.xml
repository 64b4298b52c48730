<?xml version="1.0"?>
<!DOCTYPE allocations [<!ENTITY w "2.5">]>
<allocations>
  <!-- Two teams. -->
  <queue name="a">
    <weight>&w;</weight>
    <minResources>1024 mb, 2 vcores</minResources>
    <maxResources>memory-mb=50%, vcores=60%</maxResources>
    <maxAMShare>0.3</maxAMShare>
    <schedulingPolicy>fifo</schedulingPolicy>
    <aclSubmitApps><![CDATA[ann,bob eng]]></aclSubmitApps>
  </queue>
  <pool name="b" type="parent">
    <maxChildResources>30% cpu, 55% memory</maxChildResources>
    <maxContainerAllocation>vcores=2</maxContainerAllocation>
    <fairSharePreemptionTimeout>30</fairSharePreemptionTimeout>
    <queue name="c"><maxRunningApps>3</maxRunningApps></queue>
  </pool>
  <user name="ann"><maxRunningApps>2</maxRunningApps></user>
  <defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>
  <queuePlacementPolicy>
    <rule name="specified" create="false"/>
    <rule name="nestedUserQueue"><rule name="primaryGroup" create="false"/></rule>
    <rule name="default" queue="a"/>
  </queuePlacementPolicy>
</allocations>

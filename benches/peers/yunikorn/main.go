// The churn benchmark of docs/performance.md on YuniKorn's core, in one process with no sockets.
//
//	go run . NODES QUEUES APPS SECONDS    prints containers granted per second
package main

import (
	"fmt"
	"math/rand"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/apache/yunikorn-core/pkg/entrypoint"
	"github.com/apache/yunikorn-core/pkg/log"
	"github.com/apache/yunikorn-core/pkg/mock"
	"github.com/apache/yunikorn-scheduler-interface/lib/go/api"
	"github.com/apache/yunikorn-scheduler-interface/lib/go/si"
)

const (
	perNode   = 32
	parents   = 10
	batch     = 1000
	backlog   = 5 // asks kept waiting per app; a grant is followed by a new ask
	partition = "[rm]default"
)

type callback struct {
	mock.ResourceManagerCallback
	granted  chan *si.Allocation
	accepted chan int
}

func (c *callback) UpdateAllocation(r *si.AllocationResponse) error {
	for _, a := range r.New {
		c.granted <- a
	}
	return nil
}

func (c *callback) UpdateApplication(r *si.ApplicationResponse) error {
	if len(r.Accepted) > 0 {
		c.accepted <- len(r.Accepted)
	}
	return nil
}

func (c *callback) UpdateNode(r *si.NodeResponse) error {
	c.accepted <- len(r.Accepted)
	return nil
}

func (c *callback) await(n int) {
	for n > 0 {
		n -= <-c.accepted
	}
}

type churn struct {
	*callback
	core    api.SchedulerAPI
	running []*si.Allocation
	asked   int
}

func size(containers int64) *si.Resource {
	return &si.Resource{Resources: map[string]*si.Quantity{
		"memory": {Value: containers * 2048 << 20}, "vcore": {Value: containers * 1000}}}
}

func (c *churn) ask(app string) *si.Allocation {
	c.asked++
	return &si.Allocation{AllocationKey: strconv.Itoa(c.asked), ApplicationID: app,
		PartitionName: partition, ResourcePerAlloc: size(1)}
}

// refill takes n grants and replaces each one's ask.
func (c *churn) refill(n int) {
	var asks []*si.Allocation
	for i := 1; i <= n; i++ {
		grant := <-c.granted
		c.running = append(c.running, grant)
		asks = append(asks, c.ask(grant.ApplicationID))
		if len(asks) == 100 || i == n {
			check(c.core.UpdateAllocation(&si.AllocationRequest{RmID: "rm", Allocations: asks}))
			asks = nil
		}
	}
}

func (c *churn) run(period time.Duration, random *rand.Rand) float64 {
	start, granted := time.Now(), 0
	for time.Since(start) < period {
		releases := &si.AllocationReleasesRequest{}
		for range batch {
			i, last := random.Intn(len(c.running)), len(c.running)-1
			done := c.running[i]
			c.running[i], c.running = c.running[last], c.running[:last]
			releases.AllocationsToRelease = append(releases.AllocationsToRelease, &si.AllocationRelease{
				PartitionName: partition, ApplicationID: done.ApplicationID,
				AllocationKey: done.AllocationKey, TerminationType: si.TerminationType_STOPPED_BY_RM})
		}
		check(c.core.UpdateAllocation(&si.AllocationRequest{RmID: "rm", Releases: releases}))
		c.refill(batch)
		granted += batch
	}
	return float64(granted) / time.Since(start).Seconds()
}

func config(queues int) string {
	var yaml strings.Builder
	yaml.WriteString("partitions:\n- name: default\n  preemption: {enabled: false}\n  queues:\n")
	yaml.WriteString("  - name: root\n    submitacl: '*'\n    queues:\n")
	for p := range parents {
		fmt.Fprintf(&yaml, "    - name: p%d\n      queues:\n", p)
		for q := p; q < queues; q += parents {
			fmt.Fprintf(&yaml, "      - {name: q%d, properties: {application.sort.policy: fair}}\n", q)
		}
	}
	return yaml.String()
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func arg(i int) int {
	n, err := strconv.Atoi(os.Args[i])
	check(err)
	return n
}

func main() {
	nodes, queues, apps, period := arg(1), arg(2), arg(3), time.Duration(arg(4))*time.Second
	quiet := map[string]string{"log.level": "FATAL", "event.trackingEnabled": "false", "health.checkInterval": "0s"}
	log.UpdateLoggingConfig(quiet)
	debug.SetGCPercent(800) // collection otherwise takes a third of the time
	c := &churn{
		callback: &callback{granted: make(chan *si.Allocation, nodes*perNode), accepted: make(chan int, nodes+apps)},
		// The second argument keeps the web service, and its socket, off.
		core: entrypoint.StartAllServicesWithParams(false, false).RMProxy,
	}
	_, err := c.core.RegisterResourceManager(&si.RegisterResourceManagerRequest{
		RmID: "rm", PolicyGroup: "bench", Config: config(queues), ExtraConfig: quiet}, c.callback)
	check(err)

	for i := range nodes {
		check(c.core.UpdateNode(&si.NodeRequest{RmID: "rm", Nodes: []*si.NodeInfo{{
			NodeID: fmt.Sprint("n", i), Attributes: map[string]string{},
			SchedulableResource: size(perNode), Action: si.NodeInfo_CREATE}}}))
	}
	c.await(nodes)
	var asks []*si.Allocation
	for i := range apps {
		id, q := fmt.Sprint("a", i), i%queues
		check(c.core.UpdateApplication(&si.ApplicationRequest{RmID: "rm", New: []*si.AddApplicationRequest{{
			ApplicationID: id, PartitionName: partition, QueueName: fmt.Sprintf("root.p%d.q%d", q%parents, q),
			Ugi: &si.UserGroupInformation{User: fmt.Sprint("u", q), Groups: []string{"g"}}}}}))
		for range backlog {
			asks = append(asks, c.ask(id))
		}
	}
	c.await(apps)
	check(c.core.UpdateAllocation(&si.AllocationRequest{RmID: "rm", Allocations: asks}))
	c.refill(nodes * perNode)

	random := rand.New(rand.NewSource(1))
	c.run(period, random)
	fmt.Printf("%.0f\n", c.run(period, random))
}

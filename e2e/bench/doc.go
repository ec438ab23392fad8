// Package bench measures the built binary, as the chart runs it, against a real
// API server. It prints a table of figures and targets. It sees the product from outside
// only: through /proc, the API server and the cloud stand-ins. To run one benchmark:
//
//	go test -run '^$' -bench LargeFleet/Rest -benchtime 1x ./e2e/bench
//
// It needs Linux. A missed target is printed and fails nothing, as a busy machine
// misses them too. Set NODE_RECYCLER_BINARY to the path of another build to measure that.
//
// # Method
//
// Nodes are in pools of 1,000 across three zones. Their VMs are new unless a benchmark
// says otherwise, so MIN_AGE keeps the fleet at rest. A plan counts as stored, and a pod
// as evicted, when a separate watch sees the annotation or the deletion time stamp.
// CPU is user and system time, and 1 MB is 1,000,000 bytes.
//
//   - DueNode: the controller starts, and finds a VM 9 minutes from its deadline.
//     A stand-in kubelet ends each evicted pod at once.
//   - ManyWorkloads: a node that is due has 100 Deployments of one replica, in 100 namespaces, and another node
//     is empty. A proxy adds 50 ms to each of the controller's requests. A pod takes 5 s to become Ready.
//     The scheduler and the controller manager are real. The time includes the wait for room.
//   - Preemption: a real agent long-polls a stand-in for Google's metadata server.
//   - SpotNotice: a real agent polls AWS's ec2-metadata-mock. The notice appears just
//     after a poll has missed it, which costs the full 500 ms.
//   - MassNotice: 200 notices are written at once, and the clock starts with the first.
//     The bare loop has one worker for each of 200 other nodes, and the controller's account.
//   - SmallFleet: first plans for 50 nodes, then 20 s at rest with probes and a scrape.
//   - FirstPlans: the controller starts on 500 Nodes that it has never seen.
//   - LargeFleet: the same with 5,000. Once 500 plans are stored, an agent reports a preemption.
//   - LargeFleet/Rest: one minute of status updates at 16.7 a second, probes every 10 s and
//     scrapes every 30 s. Then the status page and /api/v1/plan are read.
//   - LargeFleet/Tick: a restart with INTERVAL=20s, and one whole tick. The CPU figure of
//     Rest leaves ticks out.
//   - Recycling: the ages of 5,000 VMs are spread over a day, and six retirements are measured
//     with the real scheduler and controller manager.
//   - Namespaces/Large: 5,000 nodes, and three namespaces with 5,000 pods of 4 kB each. A controller that finds all plans
//     stored runs once without their avoid-hours and once with them. For one minute, nodes report as in Rest, and two pods
//     a second are replaced on other nodes. Namespaces/Small is the same with 50 nodes, to try the benchmark.
//   - Planner and Flatness: BenchmarkPlan of internal/plan and BenchmarkManyRetirements of
//     internal/sim, with no cluster.
package bench

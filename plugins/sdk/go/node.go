package berth

import (
	"iter"
	"maps"
	"math"
	"slices"
	"time"
)

// Node is a node and what runs on it. The SDK keeps it up to date, so a plugin must not change it.
type Node struct {
	Name string
	// Labels has only those that [Needs.NodeLabels] names.
	Labels      map[string]string
	Allocatable Resources
	// Requested is the sum of its pods' requests.
	Requested Resources
	MaxPods   int
	Pods      int
	// GPUFreeMilli is the thousandths free on each GPU, by index.
	GPUFreeMilli []uint16
	// Residents is empty unless [Needs.Residents] asks for it.
	Residents []Resident
	// BusyUntil is when the last time limit of its pods runs out, apart from daemons. It is the
	// Unix epoch with no such pods, and the zero Time if one of them has no limit.
	BusyUntil time.Time

	id uint32
}

// FreeCPUMilli is the millicores that no pod has requested.
func (node *Node) FreeCPUMilli() int64 {
	return max(0, node.Allocatable.CPUMilli-node.Requested.CPUMilli)
}

// FreeMemoryBytes is the memory that no pod has requested.
func (node *Node) FreeMemoryBytes() int64 {
	return max(0, node.Allocatable.MemoryBytes-node.Requested.MemoryBytes)
}

// FreeGPUMilli is the thousandths of a GPU free on all devices together.
func (node *Node) FreeGPUMilli() int64 {
	var sum int64
	for _, free := range node.GPUFreeMilli {
		sum += int64(free)
	}
	return sum
}

// Resident is a pod on a node. Its fields are as in [Pod].
type Resident struct {
	UID       string
	Namespace string
	Workload  string
	Gang      string
	Role      string
	Labels    map[string]string
	Priority  int32
	Requests  Resources
	Demand    GPUDemand
	GPUs      GPUSet
	// Since is when it was placed. It means nothing for a pod that a plan only assumes.
	Since time.Time
	// EndsBy is when its time limit runs out, or the zero Time.
	EndsBy time.Time
}

// GPUSet is some of one node's GPUs, with a bit for each index.
type GPUSet uint64

// GPUs makes a set from the indices of devices.
func GPUs(indices ...int) GPUSet {
	var set GPUSet
	for _, index := range indices {
		set |= 1 << index
	}
	return set
}

// Has reports whether the device with this index is in the set.
func (set GPUSet) Has(index int) bool {
	return set>>index&1 == 1
}

// Nodes is every node that the plugin may see.
type Nodes struct {
	byID []*Node
}

// NewNodes is for tests.
func NewNodes(nodes ...*Node) *Nodes {
	return &Nodes{byID: nodes}
}

// All yields the nodes, always in the same order.
func (nodes *Nodes) All() iter.Seq[*Node] {
	return func(yield func(*Node) bool) {
		for _, node := range nodes.byID {
			if node != nil && !yield(node) {
				return
			}
		}
	}
}

func (nodes *Nodes) get(id uint32) *Node {
	if int(id) >= len(nodes.byID) {
		return nil
	}
	return nodes.byID[id]
}

func (nodes *Nodes) set(id uint32, node *Node) {
	for int(id) >= len(nodes.byID) {
		nodes.byID = append(nodes.byID, nil)
	}
	nodes.byID[id] = node
}

// assume changes the nodes to what they would be, and returns the function that puts them back.
func (nodes *Nodes) assume(removed, added []Assignment, listsResidents bool) (restore func()) {
	real := map[*Node]Node{}
	detach := func(node *Node) {
		if _, isSaved := real[node]; !isSaved {
			real[node] = *node
			node.Requested.Other = maps.Clone(node.Requested.Other)
			node.GPUFreeMilli = slices.Clone(node.GPUFreeMilli)
			node.Residents = slices.Clone(node.Residents)
		}
	}
	for _, gone := range removed {
		if node := gone.Node; node != nil {
			detach(node)
			node.count(gone, -1)
			node.Residents = slices.DeleteFunc(node.Residents, func(each Resident) bool {
				return each.UID == gone.Pod.UID
			})
		}
	}
	for _, coming := range added {
		if node := coming.Node; node != nil {
			detach(node)
			node.count(coming, 1)
			// Another team's pod has no UID.
			if listsResidents && coming.Pod.UID != "" {
				node.Residents = append(node.Residents, coming.resident())
			}
		}
	}
	return func() {
		for node, was := range real {
			*node = was
		}
	}
}

// count adds a pod to the node's load, or with a sign of -1 takes it away.
func (node *Node) count(on Assignment, sign int) {
	moved := func(total, amount int64) int64 {
		return max(0, total+int64(sign)*amount)
	}
	total, own := &node.Requested, on.Pod.Requests
	total.CPUMilli = moved(total.CPUMilli, own.CPUMilli)
	total.MemoryBytes = moved(total.MemoryBytes, own.MemoryBytes)
	if total.Other == nil && len(own.Other) > 0 {
		total.Other = Amounts{}
	}
	for name, amount := range own.Other {
		total.Other[name] = moved(total.Other[name], amount)
	}
	node.Pods = max(0, node.Pods+sign)
	for index, free := range node.GPUFreeMilli {
		if on.GPUs.Has(index) {
			node.GPUFreeMilli[index] = uint16(min(1000, max(0, int(free)-sign*on.Pod.GPUs.MilliEach)))
		}
	}
}

func (on Assignment) resident() Resident {
	pod := on.Pod
	return Resident{
		UID:       pod.UID,
		Namespace: pod.Namespace,
		Workload:  pod.Workload,
		Gang:      pod.Gang,
		Role:      pod.Role,
		Labels:    pod.Labels,
		Priority:  pod.Priority,
		Requests:  pod.Requests,
		Demand:    pod.GPUs,
		GPUs:      on.GPUs,
		Since:     time.UnixMilli(math.MaxInt64),
	}
}

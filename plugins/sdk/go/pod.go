package berth

import "time"

// Context is the inputs of every decision.
type Context struct {
	// Time is when the decision is made. time.Now gives the same.
	Time time.Time
	// Seed is the same when the decision is replayed.
	Seed uint64
}

// Amounts maps a resource's name to millicores for "cpu", and to bytes or whole units for any other.
type Amounts map[string]int64

// Resources is an amount of every resource.
type Resources struct {
	CPUMilli    int64
	MemoryBytes int64
	Other       Amounts
}

// GPUDemand is the GPUs that a pod needs, all on one node.
type GPUDemand struct {
	Count int
	// MilliEach is 1000 for whole devices, and less for a share of each.
	MilliEach int
}

// Milli is the thousandths of a GPU on all devices together.
func (demand GPUDemand) Milli() int64 {
	return int64(demand.Count) * int64(demand.MilliEach)
}

// Operator is how a [Requirement] compares a label, as in Kubernetes' node selector.
type Operator uint8

const (
	In Operator = iota
	NotIn
	Exists
	DoesNotExist
	Gt
	Lt
)

// Requirement is a condition on one node label.
type Requirement struct {
	Key      string
	Operator Operator
	Values   []string
}

// Pod is a pod that has been admitted.
type Pod struct {
	UID       string
	Namespace string
	Name      string
	// Workload is what its replicas have in common, such as "Deployment/web".
	Workload    string
	Tenant      string
	Labels      map[string]string
	Annotations map[string]string
	Priority    int32
	Requests    Resources
	GPUs        GPUDemand
	// NodeTerms is its node selector and required node affinity, which the host has applied.
	NodeTerms [][]Requirement
	// Gang is empty for a pod without one.
	Gang string
	// GangSize is how many pods start together with it, itself included.
	GangSize int
	Role     string
	// Rank is its number from 0, if its controller numbers its pods.
	Rank *int
	// User is who asked for it, if the host has verified that.
	User string
	// TimeLimit is zero if it has none.
	TimeLimit time.Duration
}

// Assignment is a pod on a node.
type Assignment struct {
	Pod *Pod
	// Node is nil if the node is gone, or hidden from a team's policy.
	Node *Node
	GPUs GPUSet
}

// Refusal is an error that turns nodes down for a time. Any other error turns them down until they
// or the policy change.
type Refusal struct {
	Reason string
	// RetryAt is when to ask again. Give it for any wait that another node would not end, so that
	// autoscalers add none.
	RetryAt time.Time
}

func (refusal Refusal) Error() string {
	return refusal.Reason
}

// The hooks that place pods. They run on one warm instance, which holds a copy of the nodes. For a
// gang or a preemption the nodes are shown as they would be, so a plugin needs no code for either.

package berth

// Preparer does the work that all of a pod's candidates share, and may keep the result in the plugin.
type Preparer interface {
	// Prepare is called once for each pod, before Filter and Score.
	Prepare(ctx Context, pod *Pod, nodes *Nodes)
}

// Filterer turns nodes down.
type Filterer interface {
	// Filter gets a node that passes Kubernetes' rules. An error's text is shown to the pod's owner.
	Filter(pod *Pod, node *Node) error
}

// Scorer ranks nodes.
type Scorer interface {
	// Score gives from 0 to 100 for a node that Filter has passed. Higher is better.
	Score(pod *Pod, node *Node) float64
}

// GPUChooser chooses a pod's GPUs on each node that Filter has passed.
type GPUChooser interface {
	// ChooseGPUs gives as many as the pod needs, or none to let the host take the fullest that fit.
	ChooseGPUs(pod *Pod, node *Node) GPUSet
}

// Member is one pod of a gang.
type Member struct {
	Pod *Pod
	// Candidates are the nodes that it fits by itself. There is at least one.
	Candidates []*Node
	// StaysApart is whether it cannot share a node with another such member, as for a host port.
	StaysApart bool
}

// GroupPlacer places a whole gang at once.
type GroupPlacer interface {
	// PlaceGroup gives one of its candidates for each member, or an error that refuses the gang.
	// placed are the gang's pods that already have a node.
	PlaceGroup(ctx Context, members []Member, placed []Assignment, nodes *Nodes) ([]*Node, error)
}

// Version is the value of a device's attribute that is a semantic version.
type Version string

// Supply is something of which a device has only so much, in thousandths.
type Supply struct {
	Name  string
	Total int64
	Free  int64
}

// Device is one that a pod's ResourceClaims could get.
type Device struct {
	Driver string
	Pool   string
	Name   string
	// Attributes maps each full name to a bool, an int64, a string or a [Version].
	Attributes map[string]any
	Capacity   []Supply
	// Counters are, for a partition, those of its card.
	Counters []Supply
}

// DeviceRequest is one request of one claim.
type DeviceRequest struct {
	Claim string
	Name  string
	Count int
	// Candidates are positions among the devices.
	Candidates []int
}

// DeviceRanker ranks the devices for a pod's claims, once its node has been chosen.
type DeviceRanker interface {
	// RankDevices gives a score from 0 to 100 for each device.
	RankDevices(ctx Context, pod *Pod, node *Node, devices []Device, requests []DeviceRequest) []float64
}

// Event is a pod that was bound to its node, or that has left it.
type Event struct {
	Assignment
	IsReleased bool
}

// Observer learns from what happened. No other hook may change what later ones answer.
type Observer interface {
	// Observe gets nodes that already include the event.
	Observe(ctx Context, event Event, nodes *Nodes)
}

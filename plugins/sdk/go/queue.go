// The hooks that say who goes first, and what a Task gets.

package berth

import (
	"encoding/json"
	"time"
)

// PastRun is a run that has ended by itself.
type PastRun struct {
	Duration time.Duration
	// TimeLimit is zero if it had none.
	TimeLimit time.Duration
	Pods      int
}

// WaitingWorkload is pods that wait to start together: a gang, or a pod by itself.
type WaitingWorkload struct {
	// Pod is its first.
	Pod *Pod
	// These three are for all its pods together.
	CPUMilli    int64
	MemoryBytes int64
	GPUMilli    int64
	CreatedAt   time.Time
	// These two have up to 16 runs in its namespace, the latest first.
	RunsOfUser     []PastRun
	RunsOfWorkload []PastRun
	// Predicted is how long it will probably run, or zero.
	Predicted time.Duration
}

// Predictor says how long a workload will run. Only the platform's policies may have it.
type Predictor interface {
	// Predict gives false to let the host's own prediction stand.
	Predict(ctx Context, workload *WaitingWorkload) (time.Duration, bool)
}

// QueueOrderer orders the waiting workloads of one tenant and priority.
type QueueOrderer interface {
	// Delay makes the workload go as if it had been created that much later, up to maxDelay.
	Delay(ctx Context, workload *WaitingWorkload, maxDelay time.Duration, nodes *Nodes) time.Duration
}

// Victim is a pod that could make way.
type Victim struct {
	Assignment
	// Since is when it was placed.
	Since time.Time
}

// VictimCoster says what is lost if a pod is evicted or moved. Only the platform's policies may have it.
type VictimCoster interface {
	// VictimCost may be in any one unit.
	VictimCost(ctx Context, waiting *Pod, victim Victim, nodes *Nodes) uint64
}

// Question is what a Task's offers are.
type Question uint8

const (
	// ShapeQuestion offers kinds and counts of accelerators.
	ShapeQuestion Question = iota
	ClusterQuestion
)

// Offer is one option that meets a Task's hard requirements.
type Offer struct {
	Name   string
	Labels map[string]string
	// Figures has price, cards and tops, and if they are known capacity and freeCards.
	Figures map[string]float64
	// Requests is what one rank would ask for.
	Requests Amounts
	// RoomFor is how many such ranks could start now, if that is known.
	RoomFor *int
}

// Chooser ranks the shapes or clusters that a Task could have.
type Chooser interface {
	// Choose gives indices into offers, the best first. Those left out are not used.
	Choose(ctx Context, question Question, task json.RawMessage, offers []Offer) ([]int, error)
}

// BudgetAmount is some of a budget that does not come back, such as one data block's epsilon.
type BudgetAmount struct {
	Budget string
	Part   string
	Unit   string
	Value  float64
}

// Balance is what may be spent now of one part of a budget, and what that held in all.
type Balance struct {
	Left  BudgetAmount
	Total float64
}

// WaitingTask is one that waits for its privacy budgets.
type WaitingTask struct {
	Namespace   string
	Name        string
	Labels      map[string]string
	Annotations map[string]string
	Priority    int32
	// Significance is how much it matters to its owner, if they have said.
	Significance *float64
	QueuedAt     time.Time
	Pods         int
	// These two are for all its pods together.
	Requests Resources
	GPUMilli int64
	// Demands is what starting it would spend.
	Demands []BudgetAmount
}

// Orderer orders the Tasks of one namespace that wait for their privacy budgets.
type Orderer interface {
	// Order gives indices into waiting. Those left out follow in their given order.
	Order(ctx Context, tenant string, waiting []WaitingTask, balances []Balance) []int
}

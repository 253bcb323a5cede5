// The hooks that change and judge objects. Each call gets a fresh instance, and an error refuses
// the object with that text as the reason.

package berth

import (
	"encoding/json"
	"time"
)

// ContainerRole is when a container runs.
type ContainerRole uint8

const (
	// SidecarContainer is an init container with restartPolicy: Always.
	SidecarContainer ContainerRole = iota
	// InitContainer runs to its end before the app containers start.
	InitContainer
	AppContainer
)

// Requirements is requests and limits as they are written.
type Requirements struct {
	Requests Amounts
	Limits   Amounts
}

// Container is the parts of one that most plugins read.
type Container struct {
	Name      string
	Image     string
	Role      ContainerRole
	Resources Requirements
}

// Requester is who asks.
type Requester struct {
	Name   string
	Groups []string
}

// Review is a pod on its way in, with the changes of earlier policies applied.
type Review struct {
	Context         Context
	Namespace       string
	NamespaceLabels map[string]string
	// Name is the pod's generateName while it has no name.
	Name        string
	Workload    string
	Labels      map[string]string
	Annotations map[string]string
	// Containers has the init containers and sidecars in their order, then the app containers.
	Containers []Container
	// PodResources is spec.resources.
	PodResources Requirements
	// Pod is the whole object. Unmarshal it into a struct of the fields that you need.
	Pod       json.RawMessage
	Requester Requester
	DryRun    bool
}

// Injector adds to a pod. It runs first, so that what it adds is sized and validated.
type Injector interface {
	// Inject gives changes, which are applied in order, all or none.
	Inject(review *Review) ([]Change, error)
}

// Change is one of the types from [AddContainer] to [SetScheduler]. A field of type any takes
// whatever marshals to Kubernetes' object of that name. What the pod already has is left alone,
// unless Overwrite is set.
type Change interface {
	isChange()
}

type AddContainer struct {
	Role ContainerRole
	// First puts it before the others in its list.
	First     bool
	Container any
}

type AddVolume struct {
	Volume any
}

type AddMount struct {
	Container   string
	VolumeMount any
	Overwrite   bool
}

type AddEnv struct {
	Container string
	EnvVar    any
	Overwrite bool
}

type AddLabel struct {
	Key       string
	Value     string
	Overwrite bool
}

type AddAnnotation struct {
	Key       string
	Value     string
	Overwrite bool
}

type AddToleration struct {
	Toleration any
}

// RequireNodes is added to every term of the required node affinity, so it only narrows.
type RequireNodes []Requirement

type PreferNodes struct {
	// Weight is from 1 to 100.
	Weight       uint8
	Requirements []Requirement
}

// SetScheduler sets spec.schedulerName.
type SetScheduler string

func (AddContainer) isChange()  {}
func (AddVolume) isChange()     {}
func (AddMount) isChange()      {}
func (AddEnv) isChange()        {}
func (AddLabel) isChange()      {}
func (AddAnnotation) isChange() {}
func (AddToleration) isChange() {}
func (RequireNodes) isChange()  {}
func (PreferNodes) isChange()   {}
func (SetScheduler) isChange()  {}

// Run is what one container used in one finished run, or a service in one period of its life.
type Run struct {
	EndedAt  time.Time
	Duration time.Duration
	Granted  Requirements
	Peak     Amounts
	// OutOfMemory is whether it was killed, so that its peak understates its need.
	OutOfMemory bool
}

// Bounds is what one container may be given. A resource that is not listed has no such bound.
type Bounds struct {
	// Min, Max and MaxRatio are those of the namespace's LimitRanges.
	Min      Amounts
	Max      Amounts
	MaxRatio map[string]float64
	// LargestNode is the most that any node that the pod may use offers beside its daemons.
	LargestNode Amounts
}

// Sizing is new amounts for one container. Those that are not listed stay.
type Sizing struct {
	Container string
	Resources Requirements
	Reason    string
	// AdviceOnly reports the amounts and leaves the pod as it is.
	AdviceOnly bool
}

// Sizer sets requests and limits.
type Sizer interface {
	// Size gets the earlier runs by the container's name, the oldest first.
	Size(review *Review, usage map[string][]Run, bounds Bounds) ([]Sizing, error)
}

// Validator judges a pod as it will run, after every change.
type Validator interface {
	// Validate gives a warning for the requester, or "".
	Validate(review *Review) (warning string, err error)
}

// Operation is what the requester wants to do.
type Operation uint8

const (
	Create Operation = iota
	Update
	Delete
)

// ObjectReview is an object of any kind on its way in.
type ObjectReview struct {
	Context   Context
	Operation Operation
	// Group is empty for the core group.
	Group     string
	Kind      string
	Namespace string
	Name      string
	Workload  string
	// Object is null in a deletion, and OldObject in a creation.
	Object    json.RawMessage
	OldObject json.RawMessage
	// NamespaceObject is null for a kind that has no namespace.
	NamespaceObject json.RawMessage
	// Request is Kubernetes' AdmissionRequest, without uid, object and oldObject.
	Request   json.RawMessage
	Requester Requester
	DryRun    bool
}

// Patch is a [JSONPatch] or a [MergePatch].
type Patch interface {
	isPatch()
}

// JSONPatch follows RFC 6902.
type JSONPatch []PatchOperation

type PatchOperation struct {
	// Op is add, remove, replace or test.
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// MergePatch follows RFC 7386, in which a list replaces the whole list.
type MergePatch map[string]any

func (JSONPatch) isPatch()  {}
func (MergePatch) isPatch() {}

// Mutator changes any field of any kind.
type Mutator interface {
	// Mutate gives nil if there is nothing to change, which must be so for its own result.
	Mutate(review *ObjectReview) (Patch, error)
}

// ObjectValidator judges an object of any kind, after every change.
type ObjectValidator interface {
	// ValidateObject gives a warning for the requester, or "".
	ValidateObject(review *ObjectReview) (warning string, err error)
}

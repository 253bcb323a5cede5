// What a plugin knows beyond one call.

package berth

import "time"

// Fact is one source that the policy declares.
type Fact struct {
	Name string
	// ReadAt is when it was last read successfully, or the zero Time.
	ReadAt time.Time
	// Readings replace all earlier ones of this name.
	Readings []Reading
}

// Reading is one value of a fact.
type Reading struct {
	// Node is the name of the node that it is about. Without one it has a Key, such as a ConfigMap's.
	Node string
	Key  string
	// GPU is the index of the node's device that it is about, if any.
	GPU *int
	// Value is a float64 or a string.
	Value any
}

// FactReader takes the facts that a policy declares.
type FactReader interface {
	// Refresh is called before a hook, for each fact that has changed.
	Refresh(fact Fact)
}

// Checkpointer carries what an [Observer] has learned from one instance to the next.
type Checkpointer interface {
	// Save gives at most 128 KiB. It is called after each Observe.
	Save() []byte
	// Restore may get the bytes of another version of the plugin.
	Restore(saved []byte) error
}

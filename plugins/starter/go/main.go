package main

import (
	"errors"

	"berth.dev/berth"
)

type Zones struct {
	// wanted is the zone of the pod that is being placed.
	wanted string
}

func New(berth.NoSettings) (*Zones, error) {
	return &Zones{}, nil
}

// A plugin sees only the node labels that it names.
func (zones *Zones) Needs() berth.Needs {
	return berth.Needs{NodeLabels: []string{"zone"}}
}

func (zones *Zones) Prepare(_ berth.Context, pod *berth.Pod, _ *berth.Nodes) {
	zones.wanted = pod.Labels["zone"]
}

func (zones *Zones) Filter(_ *berth.Pod, node *berth.Node) error {
	if zones.wanted != "" && node.Labels["zone"] != zones.wanted {
		return errors.New("in another zone")
	}
	return nil
}

func (zones *Zones) Score(_ *berth.Pod, node *berth.Node) float64 {
	return 100 / float64(node.Pods+1)
}

func init() {
	about := berth.About{Name: "zones", Version: "0.1.0", Summary: "Keeps a pod in its zone, and spreads pods"}
	berth.Export(about, New)
}

func main() {}

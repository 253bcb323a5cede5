//go:build !wasm

package berth

import (
	"reflect"
	"strings"
	"testing"
)

type scoring struct{}

func (scoring) Score(*Pod, *Node) float64 { return 0 }

type mistyped struct{ scoring }

func (mistyped) Filter(*Pod, *Node) bool { return true }

type misspelt struct{ scoring }

func (misspelt) Fitler() {}

type halfCheckpoint struct{ scoring }

func (halfCheckpoint) Save() []byte { return nil }

type byPointer struct {
	scoring
	*strings.Builder
}

func (*byPointer) Validate(*Review) (string, error) { return "", nil }

type ported struct{ scoring }

func (ported) PreScore() {}

func TestAMethodThatIsAlmostAHookIsAnError(t *testing.T) {
	for plugin, words := range map[any]string{
		mistyped{}:       "needs Filter(*berth.Pod, *berth.Node) error",
		misspelt{}:       "has the method Fitler, which berth never calls",
		halfCheckpoint{}: "Restore([]uint8) error",
		byPointer{}:      "must return a pointer",
		ported{}:         "never calls; use Prepare",
		NoSettings{}:     "no method that is a hook",
	} {
		_, err := contractInterfaces(reflect.TypeOf(plugin))
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%T: %v lacks %q", plugin, err, words)
		}
	}
	found, err := contractInterfaces(reflect.TypeFor[*byPointer]())
	if got := strings.Join(found, " "); got != "lifecycle nodes place validate" {
		t.Errorf("it exports %q, %v", got, err)
	}
}

func TestBadSettingsNameTheField(t *testing.T) {
	type settings struct {
		Label  string `json:"label"`
		Weight int    `json:"weight,omitempty"`
	}
	keep := func(own settings) (settings, error) { return own, nil }
	for text, message := range map[string]string{
		`{"lable": "a"}`:  `unknown field "lable"; the settings are label, weight`,
		`{"weight": "a"}`: "weight: expected int, not string",
	} {
		if _, err := FromJSON(text, keep); err == nil || err.Error() != message {
			t.Errorf("%s gives %v", text, err)
		}
	}
}

func TestAWhatIfLastsForOneCall(t *testing.T) {
	busy := func() *Node {
		return &Node{
			Requested:    Resources{CPUMilli: 1000, Other: Amounts{"fpga": 1}},
			Pods:         1,
			GPUFreeMilli: []uint16{600, 1000},
			Residents:    []Resident{{UID: "old"}},
		}
	}
	node := busy()
	on := func(uid string, gpu int) Assignment {
		requests := Resources{CPUMilli: 1000, Other: Amounts{"fpga": 1}}
		return Assignment{&Pod{UID: uid, Requests: requests, GPUs: GPUDemand{1, 400}}, node, GPUs(gpu)}
	}

	restore := NewNodes(node).assume([]Assignment{on("old", 0)}, []Assignment{on("x", 1), on("y", 1)}, true)

	if node.Pods != 2 || node.Requested.Other["fpga"] != 2 || node.GPUFreeMilli[1] != 200 || node.Residents[0].UID != "x" {
		t.Errorf("it would be %+v", node)
	}
	restore()
	if !reflect.DeepEqual(node, busy()) {
		t.Errorf("it is left as %+v", node)
	}
}

package main

import (
	"testing"

	"berth.dev/berth"
)

func TestANodeWithMorePodsScoresLess(t *testing.T) {
	zones, err := berth.FromJSON("{}", New)
	if err != nil {
		t.Fatal(err)
	}
	if score := zones.Score(&berth.Pod{}, &berth.Node{Pods: 3}); score != 25 {
		t.Errorf("the score is %v", score)
	}
}

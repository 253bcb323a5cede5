// The functions of lifecycle.wit, and what begins and ends every call.

package berth

import (
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
)

// instance is all that lasts from one call to the next.
var instance struct {
	plugin any
	needs  Needs
	nodes  Nodes
}

// A native run has checked the methods. To list them here would keep every one in the component.
func afterExport(*definition) {}

// endCall is deferred by every function that the host calls.
func endCall() {
	arena.isSpent = true
	if cause := recover(); cause != nil {
		reportPanic(cause)
		os.Exit(2)
	}
}

// reportPanic prints the plugin's own frames. The cause comes last, since the host quotes the end.
func reportPanic(cause any) {
	counters := make([]uintptr, 32)
	frames := runtime.CallersFrames(counters[:runtime.Callers(3, counters)])
	var lines []string
	var innermost string
	for frame, more := frames.Next(); more; frame, more = frames.Next() {
		if strings.HasPrefix(frame.Function, "runtime.") || strings.HasPrefix(frame.Function, "berth.dev/berth.") {
			continue
		}
		place := fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line)
		if innermost == "" {
			innermost = " at " + place
		}
		lines = append(lines, fmt.Sprintf("in %s, %s\n", frame.Function, place))
	}
	slices.Reverse(lines)
	fmt.Fprintf(os.Stderr, "%spanicked%s:\n%v\n", strings.Join(lines, ""), innermost, cause)
}

// failed is the err of a result whose ok has no 64-bit field.
func failed(err error) uint32 {
	return answer(variant[text]{caseErr, writeText(err.Error())})
}

type wireDescription struct {
	name           text
	version        text
	summary        text
	settingsSchema option[text]
}

//go:wasmexport berth:plugin/lifecycle@1.1.0#describe
func describe() uint32 {
	defer endCall()
	about := exported.about
	schema := option[text]{true, writeText(settingsSchema(exported.settings))}
	return answer(wireDescription{writeText(about.Name), writeText(about.Version), writeText(about.Summary), schema})
}

type wireNeeds struct {
	nodeLabels list[text]
	residents  bool
	idleHooks  list[text]
	facts      list[text]
}

//go:wasmexport berth:plugin/lifecycle@1.1.0#configure
func configure(settings, length uint32) uint32 {
	defer endCall()
	plugin, err := exported.make(readText(text{settings, length}))
	if err != nil {
		return failed(err)
	}
	instance.plugin = plugin
	if needer, isNeeder := plugin.(Needer); isNeeder {
		instance.needs = needer.Needs()
	}
	needs := instance.needs
	return answer(variant[wireNeeds]{caseOK, wireNeeds{
		nodeLabels: writeList(needs.NodeLabels, writeText),
		residents:  needs.Residents,
		idleHooks:  writeList(needs.IdleHooks, writeText),
		facts:      writeList(needs.Facts, writeText),
	}})
}

type wireReading = pair[variant[[2]uint32], variant[uint64]]

const (
	subjectNamed uint8 = iota
	subjectNode
	subjectGPU
)

const valueNumber uint8 = 0

func readReading(own wireReading) Reading {
	var reading Reading
	if own.key.tag == subjectNamed {
		reading.Key = readText(payloadOf[text](&own.key))
	} else if node := instance.nodes.get(own.key.payload[0]); node != nil {
		reading.Node = node.Name
	}
	if own.key.tag == subjectGPU {
		reading.GPU = pointerTo(int(own.key.payload[1]))
	}
	if own.value.tag == valueNumber {
		reading.Value = payloadOf[float64](&own.value)
	} else {
		reading.Value = readText(payloadOf[text](&own.value))
	}
	return reading
}

type wireFact struct {
	name     text
	readAt   option[uint64]
	readings list[wireReading]
}

//go:wasmexport berth:plugin/facts@1.1.0#refresh
func refresh(changed, length uint32) {
	defer endCall()
	for _, own := range (list[wireFact]{changed, length}).items() {
		fact := Fact{readText(own.name), readOption(own.readAt, readTime), readList(own.readings, readReading)}
		instance.plugin.(FactReader).Refresh(fact)
	}
}

//go:wasmexport berth:plugin/checkpoint@1.1.0#save
func save() uint32 {
	defer endCall()
	return answer(copyOf(instance.plugin.(Checkpointer).Save()))
}

//go:wasmexport berth:plugin/checkpoint@1.1.0#restore
func restore(saved, length uint32) uint32 {
	defer endCall()
	if err := instance.plugin.(Checkpointer).Restore(readBytes(text{saved, length})); err != nil {
		return failed(err)
	}
	return answer(variant[text]{tag: caseOK})
}

// The records of types.wit.

package berth

import "errors"

type wireContext struct {
	time uint64
	seed uint64
}

// setTime is in the stand-in for WASI that `berth plugin build` links in.
//
//go:wasmimport wasi_snapshot_preview1 berth_set_time
func setTime(milliseconds uint64)

// readContext also sets the clock that time.Now reads.
func readContext(own wireContext) Context {
	setTime(own.time)
	return Context{Time: readTime(own.time), Seed: own.seed}
}

type wireResources struct {
	cpuMilli    uint64
	memoryBytes uint64
	other       wireAmounts
}

func readResources(own wireResources) Resources {
	return Resources{readCount(own.cpuMilli), readCount(own.memoryBytes), readAmounts(own.other)}
}

type wireGPUDemand struct {
	count     uint32
	milliEach uint16
}

func readGPUDemand(own wireGPUDemand) GPUDemand {
	return GPUDemand{int(own.count), int(own.milliEach)}
}

type wireRequirement struct {
	key      text
	operator Operator
	values   list[text]
}

func readRequirements(all list[wireRequirement]) []Requirement {
	return readList(all, func(own wireRequirement) Requirement {
		return Requirement{readText(own.key), own.operator, readList(own.values, readText)}
	})
}

func writeRequirements(all []Requirement) list[wireRequirement] {
	return writeList(all, func(own Requirement) wireRequirement {
		return wireRequirement{writeText(own.Key), own.Operator, writeList(own.Values, writeText)}
	})
}

type wirePod struct {
	uid         text
	namespace   text
	name        text
	workload    text
	tenant      text
	labels      wireLabels
	annotations wireLabels
	priority    int32
	requests    wireResources
	gpus        wireGPUDemand
	nodeTerms   list[list[wireRequirement]]
	gang        text
	gangSize    uint32
	role        text
	rank        option[uint32]
	user        text
	timeLimitMs option[uint64]
}

func readPod(own wirePod) *Pod {
	return &Pod{
		UID:         readText(own.uid),
		Namespace:   readText(own.namespace),
		Name:        readText(own.name),
		Workload:    readText(own.workload),
		Tenant:      readText(own.tenant),
		Labels:      readLabels(own.labels),
		Annotations: readLabels(own.annotations),
		Priority:    own.priority,
		Requests:    readResources(own.requests),
		GPUs:        readGPUDemand(own.gpus),
		NodeTerms:   readList(own.nodeTerms, readRequirements),
		Gang:        readText(own.gang),
		GangSize:    int(own.gangSize),
		Role:        readText(own.role),
		Rank:        readOptionalIndex(own.rank),
		User:        readText(own.user),
		TimeLimit:   readOption(own.timeLimitMs, readDuration),
	}
}

type wireAssignment struct {
	pod  wirePod
	node uint32
	gpus GPUSet
}

func readAssignment(own wireAssignment) Assignment {
	return Assignment{readPod(own.pod), instance.nodes.get(own.node), own.gpus}
}

type wireRefusal struct {
	reason  text
	retryAt option[uint64]
}

// refusalKey tells one refusal from another.
type refusalKey struct {
	reason  string
	retryAt option[uint64]
}

func refusalOf(err error) refusalKey {
	var refusal Refusal
	var pointer *Refusal
	if errors.As(err, &pointer) {
		if pointer == nil {
			panic("a hook gave a nil *berth.Refusal, which is an error that is not nil; return a plain nil")
		}
		refusal = *pointer
	} else {
		errors.As(err, &refusal)
	}
	key := refusalKey{reason: err.Error()}
	if !refusal.RetryAt.IsZero() {
		key.retryAt = option[uint64]{true, uint64(max(0, refusal.RetryAt.UnixMilli()))}
	}
	return key
}

func writeRefusal(own refusalKey) wireRefusal {
	return wireRefusal{writeText(own.reason), own.retryAt}
}

// indicesOrRefusal is the answer of place-group and of choose.
func indicesOrRefusal(indices list[uint32], err error) uint32 {
	if err != nil {
		return answer(variant[wireRefusal]{caseErr, writeRefusal(refusalOf(err))})
	}
	return answer(newVariant[uint64](caseOK, indices))
}

// The functions of placement.wit and devices.wit.

package berth

import (
	"cmp"
	"maps"
	"slices"
)

type wireShape struct {
	id          uint32
	name        text
	labels      wireLabels
	allocatable wireResources
	maxPods     uint32
}

type wireResident struct {
	uid       text
	namespace text
	workload  text
	gang      text
	role      text
	labels    wireLabels
	priority  int32
	requests  wireResources
	demand    wireGPUDemand
	gpus      GPUSet
	since     uint64
	endsBy    option[uint64]
}

func readResident(own wireResident) Resident {
	return Resident{
		UID:       readText(own.uid),
		Namespace: readText(own.namespace),
		Workload:  readText(own.workload),
		Gang:      readText(own.gang),
		Role:      readText(own.role),
		Labels:    readLabels(own.labels),
		Priority:  own.priority,
		Requests:  readResources(own.requests),
		Demand:    readGPUDemand(own.demand),
		GPUs:      own.gpus,
		Since:     readTime(own.since),
		EndsBy:    readOption(own.endsBy, readTime),
	}
}

type wireLoad struct {
	id           uint32
	requested    wireResources
	pods         uint32
	gpuFreeMilli list[uint16]
	residents    list[wireResident]
	busyUntil    option[uint64]
}

//go:wasmexport berth:plugin/nodes@1.1.0#update
func update(removed, removedCount, shapes, shapeCount, loads, loadCount uint32) {
	defer endCall()
	nodes := &instance.nodes
	for _, id := range (list[uint32]{removed, removedCount}).items() {
		nodes.set(id, nil)
	}
	for _, shape := range (list[wireShape]{shapes, shapeCount}).items() {
		nodes.set(shape.id, &Node{
			id:          shape.id,
			Name:        readText(shape.name),
			Labels:      readLabels(shape.labels),
			Allocatable: readResources(shape.allocatable),
			MaxPods:     int(shape.maxPods),
		})
	}
	for _, load := range (list[wireLoad]{loads, loadCount}).items() {
		if node := nodes.get(load.id); node != nil {
			node.Requested = readResources(load.requested)
			node.Pods = int(load.pods)
			node.GPUFreeMilli = slices.Clone(load.gpuFreeMilli.items())
			node.Residents = readList(load.residents, readResident)
			node.BusyUntil = readOption(load.busyUntil, readTime)
		}
	}
}

type wireWhatIf struct {
	removed list[wireAssignment]
	added   list[wireAssignment]
}

func assume(whatIf wireWhatIf) (restore func()) {
	removed, added := readList(whatIf.removed, readAssignment), readList(whatIf.added, readAssignment)
	return instance.nodes.assume(removed, added, instance.needs.Residents)
}

type placeArguments struct {
	context    wireContext
	pod        wirePod
	candidates list[uint32]
	whatIf     wireWhatIf
}

type wireRanking struct {
	scores  list[float64]
	gpus    list[GPUSet]
	refused list[pair[wireRefusal, list[uint32]]]
	isLocal bool
}

//go:wasmexport berth:plugin/place@1.1.0#place
func place(address uint32) uint32 {
	defer endCall()
	arguments := at[placeArguments](address)
	ctx, pod := readContext(arguments.context), readPod(arguments.pod)
	defer assume(arguments.whatIf)()
	if preparer, isPreparer := instance.plugin.(Preparer); isPreparer {
		preparer.Prepare(ctx, pod, &instance.nodes)
	}

	// A branch is dear in Go's WebAssembly, so each hook has a loop of its own.
	candidates := arguments.candidates.items()
	ranking := wireRanking{scores: newList[float64](len(candidates)), isLocal: instance.needs.LocalScores}
	scores := ranking.scores.items()
	clear(scores)
	passing := everyPosition(len(candidates))
	if filterer, isFilterer := instance.plugin.(Filterer); isFilterer {
		passing, ranking.refused = filter(filterer, pod, candidates)
	}
	if scorer, isScorer := instance.plugin.(Scorer); isScorer {
		score(scorer, pod, candidates, passing, scores)
	}
	if chooser, isChooser := instance.plugin.(GPUChooser); isChooser && pod.GPUs.Count > 0 {
		ranking.gpus = newList[GPUSet](len(candidates))
		gpus := ranking.gpus.items()
		clear(gpus)
		for _, position := range passing {
			gpus[position] = chooser.ChooseGPUs(pod, instance.nodes.byID[candidates[position]])
		}
	}
	return answer(ranking)
}

var positions []uint32

func everyPosition(count int) []uint32 {
	for len(positions) < count {
		positions = append(positions, uint32(len(positions)))
	}
	return positions[:count]
}

// filter gives the positions of the candidates that pass, and the others by their reason.
func filter(filterer Filterer, pod *Pod, candidates []uint32) ([]uint32, list[pair[wireRefusal, list[uint32]]]) {
	nodes := instance.nodes.byID
	passing, count := newList[uint32](len(candidates)).items(), 0
	var refused refusals
	for position, id := range candidates {
		if err := filterer.Filter(pod, nodes[id]); err != nil {
			refused.add(err, id)
			continue
		}
		passing[count] = uint32(position)
		count++
	}
	return passing[:count], refused.write()
}

//go:noinline
func score(scorer Scorer, pod *Pod, candidates, passing []uint32, scores []float64) {
	nodes := instance.nodes.byID
	for _, position := range passing {
		scores[position] = scorer.Score(pod, nodes[candidates[position]])
	}
}

// refusals gathers the ids of nodes by the reason that they are refused for.
type refusals map[refusalKey][]uint32

func (all *refusals) add(err error, id uint32) {
	if *all == nil {
		*all = refusals{}
	}
	key := refusalOf(err)
	(*all)[key] = append((*all)[key], id)
}

func (all refusals) write() list[pair[wireRefusal, list[uint32]]] {
	keys := slices.SortedFunc(maps.Keys(all), func(a, b refusalKey) int {
		return cmp.Or(cmp.Compare(a.reason, b.reason), cmp.Compare(a.retryAt.value, b.retryAt.value))
	})
	return writeList(keys, func(key refusalKey) pair[wireRefusal, list[uint32]] {
		return pair[wireRefusal, list[uint32]]{writeRefusal(key), copyOf(all[key])}
	})
}

type wireMember struct {
	pod        wirePod
	candidates list[uint32]
	staysApart bool
}

func readMember(own wireMember) Member {
	return Member{readPod(own.pod), readList(own.candidates, instance.nodes.get), own.staysApart}
}

//go:wasmexport berth:plugin/place-group@1.1.0#place-group
func placeGroup(time, seed uint64, members, memberCount, placed, placedCount, removed, removedCount, added, addedCount uint32) uint32 {
	defer endCall()
	ctx := readContext(wireContext{time, seed})
	defer assume(wireWhatIf{list[wireAssignment]{removed, removedCount}, list[wireAssignment]{added, addedCount}})()
	chosen, err := instance.plugin.(GroupPlacer).PlaceGroup(
		ctx,
		readList(list[wireMember]{members, memberCount}, readMember),
		readList(list[wireAssignment]{placed, placedCount}, readAssignment),
		&instance.nodes,
	)
	if err != nil {
		return indicesOrRefusal(list[uint32]{}, err)
	}
	return indicesOrRefusal(writeList(chosen, func(node *Node) uint32 { return node.id }), nil)
}

const (
	attributeFlag uint8 = iota
	attributeNumber
	attributeText
)

func readAttribute(own variant[uint64]) any {
	switch own.tag {
	case attributeFlag:
		return payloadOf[bool](&own)
	case attributeNumber:
		return payloadOf[int64](&own)
	case attributeText:
		return readText(payloadOf[text](&own))
	default:
		return Version(readText(payloadOf[text](&own)))
	}
}

type wireSupply struct {
	name  text
	total uint64
	free  uint64
}

func readSupply(own wireSupply) Supply {
	return Supply{readText(own.name), readCount(own.total), readCount(own.free)}
}

type wireDevice struct {
	driver     text
	pool       text
	name       text
	attributes list[pair[text, variant[uint64]]]
	capacity   list[wireSupply]
	counters   list[wireSupply]
}

func readDevice(own wireDevice) Device {
	return Device{
		Driver:     readText(own.driver),
		Pool:       readText(own.pool),
		Name:       readText(own.name),
		Attributes: readMap(own.attributes, readAttribute),
		Capacity:   readList(own.capacity, readSupply),
		Counters:   readList(own.counters, readSupply),
	}
}

type wireDeviceRequest struct {
	claim      text
	name       text
	count      uint32
	candidates list[uint32]
}

func readDeviceRequest(own wireDeviceRequest) DeviceRequest {
	return DeviceRequest{readText(own.claim), readText(own.name), int(own.count), readList(own.candidates, readIndex)}
}

type rankDevicesArguments struct {
	context  wireContext
	pod      wirePod
	node     uint32
	devices  list[wireDevice]
	requests list[wireDeviceRequest]
}

//go:wasmexport berth:plugin/rank-devices@1.1.0#rank-devices
func rankDevices(address uint32) uint32 {
	defer endCall()
	arguments := at[rankDevicesArguments](address)
	node := instance.nodes.get(arguments.node)
	if node == nil {
		return answer(copyOf(make([]float64, arguments.devices.length)))
	}
	return answer(copyOf(instance.plugin.(DeviceRanker).RankDevices(
		readContext(arguments.context),
		readPod(arguments.pod),
		node,
		readList(arguments.devices, readDevice),
		readList(arguments.requests, readDeviceRequest),
	)))
}

type observeArguments struct {
	context wireContext
	event   variant[wireAssignment]
}

const eventReleased uint8 = 1

//go:wasmexport berth:plugin/observe@1.1.0#observe
func observe(address uint32) {
	defer endCall()
	arguments := at[observeArguments](address)
	event := Event{readAssignment(arguments.event.payload), arguments.event.tag == eventReleased}
	instance.plugin.(Observer).Observe(readContext(arguments.context), event, &instance.nodes)
}

// The functions of admission.wit and objects.wit.

package berth

import (
	"fmt"
	"slices"
)

type wireRequirements struct {
	requests wireAmounts
	limits   wireAmounts
}

func readResourceRequirements(own wireRequirements) Requirements {
	return Requirements{readAmounts(own.requests), readAmounts(own.limits)}
}

// roles is in the contract's order.
var roles = []ContainerRole{InitContainer, SidecarContainer, AppContainer}

type wireContainer struct {
	name      text
	image     text
	role      uint8
	resources wireRequirements
}

func readContainer(own wireContainer) Container {
	return Container{readText(own.name), readText(own.image), roles[own.role], readResourceRequirements(own.resources)}
}

type wireRequester struct {
	name   text
	groups list[text]
}

func readRequester(own wireRequester) Requester {
	return Requester{readText(own.name), readList(own.groups, readText)}
}

type wireReview struct {
	context         wireContext
	namespace       text
	namespaceLabels wireLabels
	name            text
	workload        text
	labels          wireLabels
	annotations     wireLabels
	containers      list[wireContainer]
	podResources    wireRequirements
	podJSON         text
	requester       wireRequester
	dryRun          bool
}

func readReview(own *wireReview) *Review {
	return &Review{
		Context:         readContext(own.context),
		Namespace:       readText(own.namespace),
		NamespaceLabels: readLabels(own.namespaceLabels),
		Name:            readText(own.name),
		Workload:        readText(own.workload),
		Labels:          readLabels(own.labels),
		Annotations:     readLabels(own.annotations),
		Containers:      readList(own.containers, readContainer),
		PodResources:    readResourceRequirements(own.podResources),
		Pod:             readBytes(own.podJSON),
		Requester:       readRequester(own.requester),
		DryRun:          own.dryRun,
	}
}

type wireNewContainer struct {
	role  uint8
	first bool
	json  text
}

// wireEntry is also a container-item, which has the same layout.
type wireEntry struct {
	key       text
	value     text
	overwrite bool
}

const (
	changeContainer uint8 = iota
	changeVolume
	changeMount
	changeEnv
	changeLabel
	changeAnnotation
	changeToleration
	changeRequireNodes
	changePreferNodes
	changeSchedulerName
)

type wireChange = variant[changePayload]

func writeChange(change Change) wireChange {
	entry := func(tag uint8, key, value string, overwrite bool) wireChange {
		return newVariant[changePayload](tag, wireEntry{writeText(key), writeText(value), overwrite})
	}
	switch own := change.(type) {
	case AddContainer:
		added := wireNewContainer{uint8(slices.Index(roles, own.Role)), own.First, writeText(toJSON(own.Container))}
		return newVariant[changePayload](changeContainer, added)
	case AddVolume:
		return newVariant[changePayload](changeVolume, writeText(toJSON(own.Volume)))
	case AddMount:
		return entry(changeMount, own.Container, toJSON(own.VolumeMount), own.Overwrite)
	case AddEnv:
		return entry(changeEnv, own.Container, toJSON(own.EnvVar), own.Overwrite)
	case AddLabel:
		return entry(changeLabel, own.Key, own.Value, own.Overwrite)
	case AddAnnotation:
		return entry(changeAnnotation, own.Key, own.Value, own.Overwrite)
	case AddToleration:
		return newVariant[changePayload](changeToleration, writeText(toJSON(own.Toleration)))
	case RequireNodes:
		return newVariant[changePayload](changeRequireNodes, writeRequirements(own))
	case PreferNodes:
		preference := pair[uint8, list[wireRequirement]]{own.Weight, writeRequirements(own.Requirements)}
		return newVariant[changePayload](changePreferNodes, preference)
	case SetScheduler:
		return newVariant[changePayload](changeSchedulerName, writeText(string(own)))
	default:
		panic(fmt.Sprintf("Inject gave a %T; give each change as a value", change))
	}
}

//go:wasmexport berth:plugin/inject@1.1.0#inject
func inject(address uint32) uint32 {
	defer endCall()
	changes, err := instance.plugin.(Injector).Inject(readReview(at[wireReview](address)))
	if err != nil {
		return failed(err)
	}
	return answer(variant[list[wireChange]]{caseOK, writeList(changes, writeChange)})
}

type wireRun struct {
	endedAt     uint64
	durationMs  uint64
	granted     wireRequirements
	peak        wireAmounts
	outOfMemory bool
}

func readRuns(all list[wireRun]) []Run {
	return readList(all, func(own wireRun) Run {
		return Run{
			EndedAt:     readTime(own.endedAt),
			Duration:    readDuration(own.durationMs),
			Granted:     readResourceRequirements(own.granted),
			Peak:        readAmounts(own.peak),
			OutOfMemory: own.outOfMemory,
		}
	})
}

type wireBounds struct {
	min         wireAmounts
	max         wireAmounts
	maxRatio    list[pair[text, float64]]
	largestNode wireAmounts
}

func readBounds(own wireBounds) Bounds {
	return Bounds{readAmounts(own.min), readAmounts(own.max), readMap(own.maxRatio, same), readAmounts(own.largestNode)}
}

type wireSizing struct {
	container  text
	resources  wireRequirements
	reason     text
	adviceOnly bool
}

func writeSizing(own Sizing) wireSizing {
	resources := wireRequirements{writeAmounts(own.Resources.Requests), writeAmounts(own.Resources.Limits)}
	return wireSizing{writeText(own.Container), resources, writeText(own.Reason), own.AdviceOnly}
}

type sizeArguments struct {
	review wireReview
	usage  list[pair[text, list[wireRun]]]
	bounds wireBounds
}

//go:wasmexport berth:plugin/size@1.1.0#size
func size(address uint32) uint32 {
	defer endCall()
	arguments := at[sizeArguments](address)
	usage, bounds := readMap(arguments.usage, readRuns), readBounds(arguments.bounds)
	sizings, err := instance.plugin.(Sizer).Size(readReview(&arguments.review), usage, bounds)
	if err != nil {
		return failed(err)
	}
	return answer(variant[list[wireSizing]]{caseOK, writeList(sizings, writeSizing)})
}

const (
	verdictAllow uint8 = iota
	verdictWarn
	verdictRefuse
)

func verdict(warning string, err error) uint32 {
	switch {
	case err != nil:
		return answer(variant[text]{verdictRefuse, writeText(err.Error())})
	case warning != "":
		return answer(variant[text]{verdictWarn, writeText(warning)})
	default:
		return answer(variant[text]{tag: verdictAllow})
	}
}

//go:wasmexport berth:plugin/validate@1.1.0#validate
func validate(address uint32) uint32 {
	defer endCall()
	return verdict(instance.plugin.(Validator).Validate(readReview(at[wireReview](address))))
}

type wireObjectReview struct {
	context       wireContext
	operation     Operation
	group         text
	kind          text
	namespace     text
	name          text
	workload      text
	objectJSON    text
	oldObjectJSON text
	namespaceJSON text
	requestJSON   text
	requester     wireRequester
	dryRun        bool
}

func readObjectReview(own *wireObjectReview) *ObjectReview {
	return &ObjectReview{
		Context:         readContext(own.context),
		Operation:       own.operation,
		Group:           readText(own.group),
		Kind:            readText(own.kind),
		Namespace:       readText(own.namespace),
		Name:            readText(own.name),
		Workload:        readText(own.workload),
		Object:          readBytes(own.objectJSON),
		OldObject:       readBytes(own.oldObjectJSON),
		NamespaceObject: readBytes(own.namespaceJSON),
		Request:         readBytes(own.requestJSON),
		Requester:       readRequester(own.requester),
		DryRun:          own.dryRun,
	}
}

type wirePatch = option[variant[text]]

const (
	patchJSON uint8 = iota
	patchMerge
)

func writePatch(patch Patch) wirePatch {
	switch own := patch.(type) {
	case nil:
		return wirePatch{}
	case JSONPatch:
		return wirePatch{len(own) > 0, variant[text]{patchJSON, writeText(toJSON(own))}}
	case MergePatch:
		return wirePatch{len(own) > 0, variant[text]{patchMerge, writeText(toJSON(own))}}
	default:
		panic(fmt.Sprintf("Mutate gave a %T; give the patch as a value", patch))
	}
}

//go:wasmexport berth:plugin/mutate@1.1.0#mutate
func mutate(address uint32) uint32 {
	defer endCall()
	patch, err := instance.plugin.(Mutator).Mutate(readObjectReview(at[wireObjectReview](address)))
	if err != nil {
		return failed(err)
	}
	return answer(variant[wirePatch]{caseOK, writePatch(patch)})
}

//go:wasmexport berth:plugin/validate-object@1.1.0#validate-object
func validateObject(address uint32) uint32 {
	defer endCall()
	return verdict(instance.plugin.(ObjectValidator).ValidateObject(readObjectReview(at[wireObjectReview](address))))
}

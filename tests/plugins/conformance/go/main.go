// The plugin of ../src/lib.rs, in Go.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"berth.dev/berth"
)

type Settings struct {
	Word string `json:"word"`
}

type Conformance struct {
	word  string
	notes string
}

func words(all ...any) string {
	return strings.TrimSuffix(fmt.Sprintln(all...), "\n")
}

func all[T any](items []T, show func(T) string) string {
	var shown []string
	for _, item := range items {
		shown = append(shown, show(item))
	}
	return "[" + strings.Join(shown, ", ") + "]"
}

func plain[T any](value T) string {
	return fmt.Sprint(value)
}

func pairs[T any](entries map[string]T, show func(T) string) string {
	return all(slices.Sorted(maps.Keys(entries)), func(key string) string { return words(key, show(entries[key])) })
}

func entries[T any](given map[string]T) string {
	return pairs(given, plain)
}

func optional[T any](value *T, show func(T) string) string {
	if value == nil {
		return "-"
	}
	return show(*value)
}

func moment(at time.Time) string {
	if at.IsZero() {
		return "-"
	}
	return plain(min(at.UnixMilli(), 1<<62))
}

func span(length time.Duration) string {
	if length == 0 {
		return "-"
	}
	return plain(length.Milliseconds())
}

func milli(number float64) string {
	return plain(int64(number * 1000))
}

func resources(own berth.Resources) string {
	return words(own.CPUMilli, own.MemoryBytes, entries(own.Other))
}

func requirements(own berth.Requirements) string {
	return words(entries(own.Requests), entries(own.Limits))
}

func context(own berth.Context) string {
	return words(moment(own.Time), own.Seed)
}

func pod(own *berth.Pod) string {
	term := func(term []berth.Requirement) string {
		return all(term, func(each berth.Requirement) string { return words(each.Key, each.Operator, all(each.Values, plain)) })
	}
	return words(
		own.UID, own.Namespace, own.Name, own.Workload, own.Tenant, own.Priority,
		entries(own.Labels), entries(own.Annotations), resources(own.Requests),
		own.GPUs.Count, own.GPUs.Milli(), all(own.NodeTerms, term),
		own.Gang, own.GangSize, own.Role, optional(own.Rank, plain), own.User, span(own.TimeLimit),
	)
}

func resident(own berth.Resident) string {
	return words(
		own.UID, own.Namespace, own.Workload, own.Gang, own.Role, entries(own.Labels),
		own.Priority, resources(own.Requests), own.GPUs, own.Demand.Milli(), moment(own.Since), moment(own.EndsBy),
	)
}

func nodes(given *berth.Nodes) string {
	return all(slices.Collect(given.All()), func(own *berth.Node) string {
		return words(
			own.Name, entries(own.Labels), resources(own.Allocatable), own.MaxPods,
			resources(own.Requested), own.Pods, all(own.GPUFreeMilli, plain),
			all(own.Residents, resident), moment(own.BusyUntil),
		)
	})
}

func nameOf(node *berth.Node) string {
	return optional(node, func(own berth.Node) string { return own.Name })
}

func assignment(own berth.Assignment) string {
	return words(pod(own.Pod), nameOf(own.Node), own.GPUs)
}

func requester(own berth.Requester) string {
	return words(own.Name, all(own.Groups, plain))
}

func mark(object json.RawMessage) string {
	var parsed struct{ Mark *string }
	if err := json.Unmarshal(object, &parsed); err != nil {
		panic(err)
	}
	return optional(parsed.Mark, plain)
}

func review(own *berth.Review) string {
	container := func(each berth.Container) string {
		role := slices.Index([]berth.ContainerRole{berth.InitContainer, berth.SidecarContainer, berth.AppContainer}, each.Role)
		return words(each.Name, each.Image, role, requirements(each.Resources))
	}
	return words(
		context(own.Context), own.Namespace, entries(own.NamespaceLabels), own.Name,
		own.Workload, entries(own.Labels), entries(own.Annotations),
		all(own.Containers, container), requirements(own.PodResources),
		mark(own.Pod), requester(own.Requester), own.DryRun,
	)
}

func objectReview(own *berth.ObjectReview) string {
	return words(
		context(own.Context), own.Operation, own.Group, own.Kind, own.Namespace, own.Name, own.Workload,
		mark(own.Object), mark(own.OldObject), mark(own.NamespaceObject), mark(own.Request),
		requester(own.Requester), own.DryRun,
	)
}

func workload(own *berth.WaitingWorkload) string {
	run := func(each berth.PastRun) string { return words(span(each.Duration), span(each.TimeLimit), each.Pods) }
	return words(
		pod(own.Pod), own.CPUMilli, own.MemoryBytes, own.GPUMilli, moment(own.CreatedAt),
		all(own.RunsOfUser, run), all(own.RunsOfWorkload, run), span(own.Predicted),
	)
}

func budgetAmount(own berth.BudgetAmount) string {
	return words(own.Budget, own.Part, own.Unit, milli(own.Value))
}

func backwards(count int) []int {
	var indices []int
	for index := range count {
		indices = append(indices, count-1-index)
	}
	return indices
}

func New(settings Settings) (*Conformance, error) {
	if settings.Word == "" {
		return nil, errors.New("word is empty")
	}
	return &Conformance{word: settings.Word}, nil
}

func (plugin *Conformance) note(line ...any) {
	plugin.notes += fmt.Sprintln(line...)
}

func (plugin *Conformance) verdict(seed uint64) (string, error) {
	switch seed % 3 {
	case 0:
		return "", nil
	case 1:
		return plugin.word, nil
	default:
		return "", errors.New(plugin.word)
	}
}

func (plugin *Conformance) refusal(ctx berth.Context) error {
	return &berth.Refusal{Reason: plugin.word, RetryAt: ctx.Time.Add(time.Millisecond)}
}

func (plugin *Conformance) Needs() berth.Needs {
	return berth.Needs{
		NodeLabels:  []string{plugin.word, "*"},
		Residents:   true,
		IdleHooks:   []string{"order"},
		Facts:       []string{"load"},
		LocalScores: true,
	}
}

func (plugin *Conformance) Inject(given *berth.Review) ([]berth.Change, error) {
	plugin.note("inject", review(given))
	if given.DryRun {
		return nil, errors.New(plugin.word)
	}
	object := map[string]string{"name": plugin.word}
	rule := func(operator berth.Operator) []berth.Requirement {
		return []berth.Requirement{{Key: "key", Operator: operator, Values: []string{plugin.word, "other"}}}
	}
	return []berth.Change{
		berth.AddContainer{Role: berth.AppContainer, First: true, Container: object},
		berth.AddVolume{Volume: object},
		berth.AddMount{Container: "app", VolumeMount: object, Overwrite: true},
		berth.AddEnv{Container: "app", EnvVar: object},
		berth.AddLabel{Key: "key", Value: plugin.word},
		berth.AddAnnotation{Key: "key", Value: plugin.word, Overwrite: true},
		berth.AddToleration{Toleration: object},
		berth.RequireNodes(rule(berth.DoesNotExist)),
		berth.PreferNodes{Weight: 7, Requirements: rule(berth.In)},
		berth.SetScheduler(plugin.word),
	}, nil
}

func (plugin *Conformance) Size(given *berth.Review, usage map[string][]berth.Run, bounds berth.Bounds) ([]berth.Sizing, error) {
	runs := func(runs []berth.Run) string {
		return all(runs, func(own berth.Run) string {
			return words(moment(own.EndedAt), span(own.Duration), requirements(own.Granted), entries(own.Peak), own.OutOfMemory)
		})
	}
	plugin.note(
		"size", review(given), pairs(usage, runs),
		entries(bounds.Min), entries(bounds.Max), pairs(bounds.MaxRatio, milli), entries(bounds.LargestNode),
	)
	if given.DryRun {
		return nil, errors.New(plugin.word)
	}
	wanted := berth.Requirements{Requests: bounds.Min, Limits: bounds.Max}
	return []berth.Sizing{{Container: "app", Resources: wanted, Reason: plugin.word, AdviceOnly: true}}, nil
}

func (plugin *Conformance) Validate(given *berth.Review) (string, error) {
	plugin.note("validate", review(given), given.Containers[0].Name)
	return plugin.verdict(given.Context.Seed)
}

func (plugin *Conformance) Mutate(given *berth.ObjectReview) (berth.Patch, error) {
	plugin.note("mutate", objectReview(given))
	switch {
	case given.DryRun:
		return nil, errors.New(plugin.word)
	case given.Operation == berth.Create:
		return berth.JSONPatch{{Op: "add", Path: "/a", Value: plugin.word}}, nil
	case given.Operation == berth.Update:
		return berth.MergePatch{"a": plugin.word, "b": nil}, nil
	default:
		return nil, nil
	}
}

func (plugin *Conformance) ValidateObject(given *berth.ObjectReview) (string, error) {
	plugin.note("validate-object", objectReview(given))
	return plugin.verdict(given.Context.Seed)
}

func (plugin *Conformance) Prepare(ctx berth.Context, waiting *berth.Pod, known *berth.Nodes) {
	plugin.note("place", context(ctx), pod(waiting), nodes(known))
}

func (plugin *Conformance) Filter(_ *berth.Pod, node *berth.Node) error {
	switch node.Pods % 4 {
	case 0:
		return errors.New(plugin.word)
	case 1:
		return berth.Refusal{Reason: "later", RetryAt: time.UnixMilli(12345)}
	default:
		return nil
	}
}

func (plugin *Conformance) Score(_ *berth.Pod, node *berth.Node) float64 {
	return float64(node.Pods%100) + 0.5
}

func (plugin *Conformance) ChooseGPUs(waiting *berth.Pod, _ *berth.Node) berth.GPUSet {
	return berth.GPUs(backwards(waiting.GPUs.Count)...)
}

func (plugin *Conformance) PlaceGroup(ctx berth.Context, members []berth.Member, placed []berth.Assignment, known *berth.Nodes) ([]*berth.Node, error) {
	member := func(own berth.Member) string { return words(pod(own.Pod), all(own.Candidates, nameOf), own.StaysApart) }
	plugin.note("place-group", context(ctx), all(members, member), all(placed, assignment), nodes(known))
	if ctx.Seed%3 == 0 {
		return nil, plugin.refusal(ctx)
	}
	var chosen []*berth.Node
	for _, own := range members {
		chosen = append(chosen, own.Candidates[len(own.Candidates)-1])
	}
	return chosen, nil
}

func (plugin *Conformance) RankDevices(ctx berth.Context, waiting *berth.Pod, node *berth.Node, devices []berth.Device, requests []berth.DeviceRequest) []float64 {
	attribute := func(value any) string {
		kinds := map[string]string{"bool": "flag", "int64": "number", "string": "text", "berth.Version": "version"}
		return words(kinds[fmt.Sprintf("%T", value)], value)
	}
	supply := func(own berth.Supply) string { return words(own.Name, own.Total, own.Free) }
	device := func(own berth.Device) string {
		return words(own.Driver, own.Pool, own.Name, pairs(own.Attributes, attribute), all(own.Capacity, supply), all(own.Counters, supply))
	}
	request := func(own berth.DeviceRequest) string {
		return words(own.Claim, own.Name, own.Count, all(own.Candidates, plain))
	}
	plugin.note("rank-devices", context(ctx), pod(waiting), node.Name, all(devices, device), all(requests, request))
	var scores []float64
	for index := range devices {
		scores = append(scores, float64(index)+0.25)
	}
	return scores
}

func (plugin *Conformance) Observe(ctx berth.Context, event berth.Event, known *berth.Nodes) {
	// A sleep returns at once.
	time.Sleep(time.Hour)
	plugin.note("observe", context(ctx), time.Now().Unix(), event.IsReleased, assignment(event.Assignment), nodes(known))
}

func (plugin *Conformance) Predict(ctx berth.Context, waiting *berth.WaitingWorkload) (time.Duration, bool) {
	plugin.note("predict", context(ctx), workload(waiting))
	return waiting.Predicted + time.Millisecond, waiting.Predicted > 0
}

func (plugin *Conformance) Delay(ctx berth.Context, waiting *berth.WaitingWorkload, maxDelay time.Duration, known *berth.Nodes) time.Duration {
	plugin.note("delay", context(ctx), workload(waiting), len(slices.Collect(known.All())))
	return maxDelay + time.Millisecond
}

func (plugin *Conformance) VictimCost(ctx berth.Context, waiting *berth.Pod, victim berth.Victim, _ *berth.Nodes) uint64 {
	plugin.note("victim-cost", context(ctx), pod(waiting), pod(victim.Pod), nameOf(victim.Node))
	return uint64(victim.Since.UnixMilli()) + 1
}

func (plugin *Conformance) Choose(ctx berth.Context, question berth.Question, task json.RawMessage, offers []berth.Offer) ([]int, error) {
	offer := func(own berth.Offer) string {
		return words(own.Name, entries(own.Labels), pairs(own.Figures, milli), entries(own.Requests), optional(own.RoomFor, plain))
	}
	plugin.note("choose", context(ctx), question, mark(task), all(offers, offer))
	if ctx.Seed%3 == 0 {
		return nil, plugin.refusal(ctx)
	}
	return backwards(len(offers)), nil
}

func (plugin *Conformance) Order(ctx berth.Context, tenant string, waiting []berth.WaitingTask, balances []berth.Balance) []int {
	task := func(own berth.WaitingTask) string {
		return words(
			own.Namespace, own.Name, entries(own.Labels), entries(own.Annotations),
			own.Priority, optional(own.Significance, milli), moment(own.QueuedAt), own.Pods,
			resources(own.Requests), own.GPUMilli, all(own.Demands, budgetAmount),
		)
	}
	balance := func(own berth.Balance) string { return words(budgetAmount(own.Left), milli(own.Total)) }
	plugin.note("order", context(ctx), tenant, all(waiting, task), all(balances, balance))
	return backwards(len(waiting))
}

func (plugin *Conformance) Refresh(fact berth.Fact) {
	reading := func(own berth.Reading) string {
		about := own.Node + own.Key
		if own.GPU != nil {
			about = words(about, *own.GPU)
		}
		if number, isNumber := own.Value.(float64); isNumber {
			return words(about, milli(number))
		}
		return words(about, own.Value)
	}
	plugin.note("refresh", fact.Name, moment(fact.ReadAt), all(fact.Readings, reading))
}

func (plugin *Conformance) Save() []byte {
	return []byte(plugin.notes)
}

func (plugin *Conformance) Restore(saved []byte) error {
	if !utf8.Valid(saved) {
		return errors.New("it is not text")
	}
	plugin.notes = string(saved)
	return nil
}

func init() {
	berth.Export(berth.About{Name: "conformance", Version: "0.1.0", Summary: "Notes all that each hook is given"}, New)
}

func main() {}

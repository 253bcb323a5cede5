//go:build !wasm

// Outside WebAssembly, Export checks the plugin's methods and tells `berth plugin build` its hooks.

package berth

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
)

// hook ties a Go interface to the interfaces of the contract that it needs.
type hook struct {
	methods  reflect.Type
	contract []string
}

func hookOf[I any](contract ...string) hook {
	return hook{reflect.TypeFor[I](), contract}
}

var hooks = []hook{
	hookOf[Needer](),
	hookOf[Injector]("inject"),
	hookOf[Mutator]("mutate"),
	hookOf[Sizer]("size"),
	hookOf[Validator]("validate"),
	hookOf[ObjectValidator]("validate-object"),
	hookOf[Chooser]("choose"),
	hookOf[Orderer]("order"),
	hookOf[Preparer](),
	hookOf[Filterer]("place", "nodes"),
	hookOf[Scorer]("place", "nodes"),
	hookOf[GPUChooser]("place", "nodes"),
	hookOf[GroupPlacer]("place-group", "nodes"),
	hookOf[DeviceRanker]("rank-devices", "nodes"),
	hookOf[Observer]("observe", "nodes"),
	hookOf[Predictor]("predict", "nodes"),
	hookOf[QueueOrderer]("order-queue", "nodes"),
	hookOf[VictimCoster]("victim-cost", "nodes"),
	hookOf[FactReader]("facts"),
	hookOf[Checkpointer]("checkpoint"),
}

// foreignMethods are kube-scheduler's and the Rust SDK's, each with what takes its place.
var foreignMethods = map[string]string{
	"PreFilter":      "Prepare",
	"PreScore":       "Prepare",
	"NormalizeScore": "Prepare",
	"Place":          "Score",
	"Less":           "Delay",
	"Reserve":        "Observe",
	"PostBind":       "Observe",
}

func afterExport(own *definition) {
	interfaces, err := contractInterfaces(own.plugin)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	if os.Getenv("BERTH_LIST_INTERFACES") != "" {
		fmt.Printf("\n%s\n", strings.Join(interfaces, " "))
		os.Exit(0)
	}
}

// contractInterfaces lists what the component is to export. Go would pass over a method that is
// almost a hook, so that is an error here.
func contractInterfaces(plugin reflect.Type) ([]string, error) {
	interfaces := []string{"lifecycle"}
	for _, each := range hooks {
		if plugin.Implements(each.methods) {
			interfaces = append(interfaces, each.contract...)
		} else if err := checkNearMiss(plugin, each.methods); err != nil {
			return nil, err
		}
	}
	for index := range plugin.NumMethod() {
		name := plugin.Method(index).Name
		if instead, isForeign := foreignMethods[name]; isForeign {
			return nil, fmt.Errorf("%s has the method %s, which berth never calls; use %s", plugin, name, instead)
		}
	}
	if len(interfaces) == 1 {
		return nil, fmt.Errorf("%s has no method that is a hook, such as Score or Validate", plugin)
	}
	slices.Sort(interfaces)
	return slices.Compact(interfaces), nil
}

func checkNearMiss(plugin, wanted reflect.Type) error {
	whole := plugin
	if plugin.Kind() == reflect.Struct {
		whole = reflect.PointerTo(plugin)
	}
	if whole.Implements(wanted) {
		return fmt.Errorf("only %s is a %s, so the function given to Export must return a pointer", whole, wanted)
	}
	var signatures []string
	var similar string
	for index := range wanted.NumMethod() {
		method := wanted.Method(index)
		signatures = append(signatures, method.Name+strings.TrimPrefix(method.Type.String(), "func"))
		for own := range whole.NumMethod() {
			if name := whole.Method(own).Name; isAlmost(name, method.Name) {
				similar = name
			}
		}
	}
	if similar == "" {
		return nil
	}
	return fmt.Errorf("%s has the method %s, but a %s needs %s", plugin, similar, wanted, strings.Join(signatures, " and "))
}

// isAlmost allows for another letter case, and for an s too many or too few.
func isAlmost(name, wanted string) bool {
	return strings.EqualFold(strings.TrimSuffix(name, "s"), strings.TrimSuffix(wanted, "s"))
}

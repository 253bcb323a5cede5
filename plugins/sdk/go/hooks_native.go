//go:build !wasm

// Outside WebAssembly, Export checks the plugin's methods and tells `berth plugin build` its hooks.

package berth

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"runtime/debug"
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
	if strings.Contains(string(debug.Stack()), "\nmain.main()") {
		err = errors.New("the plugin must call berth.Export in its func init, since func main never runs in the sandbox")
	}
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
// almost a hook, so every exported method must be one.
func contractInterfaces(plugin reflect.Type) ([]string, error) {
	whole := plugin
	if plugin.Kind() == reflect.Struct {
		whole = reflect.PointerTo(plugin)
	}
	for index := range whole.NumMethod() {
		if err := checkMethod(plugin, whole, whole.Method(index).Name); err != nil {
			return nil, err
		}
	}
	interfaces := []string{"lifecycle"}
	for _, each := range hooks {
		if plugin.Implements(each.methods) {
			interfaces = append(interfaces, each.contract...)
		}
	}
	if len(interfaces) == 1 {
		return nil, fmt.Errorf("%s has no method that is a hook, such as Score or Validate", plugin)
	}
	slices.Sort(interfaces)
	return slices.Compact(interfaces), nil
}

// checkMethod takes the plugin's type, and that of a pointer if the plugin is a struct.
func checkMethod(plugin, whole reflect.Type, name string) error {
	var all []string
	for _, each := range hooks {
		names, signatures := describeMethods(each.methods)
		all = append(all, names...)
		switch {
		case !slices.Contains(names, name):
		case plugin.Implements(each.methods):
			return nil
		case whole.Implements(each.methods):
			return fmt.Errorf("only %s is a %s, so the function given to Export must return a pointer", whole, each.methods)
		default:
			return fmt.Errorf("%s has the method %s, but a %s needs %s", plugin, name, each.methods, strings.Join(signatures, " and "))
		}
	}
	if instead, isForeign := foreignMethods[name]; isForeign {
		return fmt.Errorf("%s has the method %s, which berth never calls; use %s", plugin, name, instead)
	}
	if name == "String" || isEmbedded(whole, name) {
		return nil
	}
	return fmt.Errorf("%s has the method %s, which berth never calls; begin a helper's name in lower case, or write one of %s",
		plugin, name, strings.Join(all, ", "))
}

func describeMethods(wanted reflect.Type) (names, signatures []string) {
	for index := range wanted.NumMethod() {
		method := wanted.Method(index)
		names = append(names, method.Name)
		signatures = append(signatures, method.Name+strings.TrimPrefix(method.Type.String(), "func"))
	}
	return names, signatures
}

// isEmbedded reports whether the method comes from an embedded field, such as a sync.Mutex.
func isEmbedded(whole reflect.Type, name string) bool {
	if whole.Kind() != reflect.Pointer || whole.Elem().Kind() != reflect.Struct {
		return false
	}
	return slices.ContainsFunc(reflect.VisibleFields(whole.Elem()), func(field reflect.StructField) bool {
		_, isOwn := field.Type.MethodByName(name)
		_, isByPointer := reflect.PointerTo(field.Type).MethodByName(name)
		return field.Anonymous && (isOwn || isByPointer)
	})
}

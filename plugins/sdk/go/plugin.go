// Package berth is for writing berth plugins in Go.
//
// A plugin is a type with a method for each hook that it wants, and a function that makes one from
// its settings. Pass that function to [Export] in init. The hooks are the interfaces of this
// package, such as [Scorer] and [Validator].
//
// The same inputs must give the same answer. So do not let an answer depend on the order in which
// a map is ranged over, and seed any randomness with [Context.Seed].
package berth

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// About is how a plugin presents itself in `berth plugin inspect`.
type About struct {
	// Name must stay the same for a new version to take over what a [Checkpointer] has saved.
	Name    string
	Version string
	Summary string
}

// Needs is what a plugin asks of the host. Asking for less is faster.
type Needs struct {
	// NodeLabels are the keys of the labels that nodes are to have. One ending in * is a prefix.
	NodeLabels []string
	// Residents asks for [Node.Residents].
	Residents bool
	// Facts names those without which the policy does not load.
	Facts []string
	// IdleHooks names the hooks that have nothing to do under these settings, such as "validate".
	IdleHooks []string
	// LocalScores promises that the answer for a node follows from that node and the pod alone, and
	// not from the pod's name or UID, the time or the seed. For the next replica, the host then asks
	// about only a few nodes.
	LocalScores bool
}

// Needer is a plugin that needs more than the numbers of a node.
type Needer interface {
	Needs() Needs
}

// NoSettings is the settings of a plugin that has none.
type NoSettings struct{}

// definition is what [Export] was given, without its type parameters.
type definition struct {
	about    About
	settings reflect.Type
	plugin   reflect.Type
	make     func(settings string) (any, error)
}

var exported *definition

// Export makes P the component's plugin. Call it in init.
//
// The policy's settings are decoded into S as JSON, and a field that S lacks is an error. An error
// from newPlugin keeps the plugin from loading, and shows in the policy's status.
func Export[S, P any](about About, newPlugin func(S) (P, error)) {
	exported = &definition{
		about:    about,
		settings: reflect.TypeFor[S](),
		plugin:   reflect.TypeFor[P](),
		make: func(settings string) (any, error) {
			return FromJSON(settings, newPlugin)
		},
	}
	afterExport(exported)
}

// FromJSON makes a plugin from settings as the host does. It is for tests.
func FromJSON[S, P any](text string, newPlugin func(S) (P, error)) (P, error) {
	var settings S
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&settings); err != nil {
		var none P
		return none, explainSettings(err, reflect.TypeFor[S]())
	}
	return newPlugin(settings)
}

// explainSettings words an error for the author of a policy, who has seen neither JSON nor Go.
func explainSettings(err error, settings reflect.Type) error {
	var mistyped *json.UnmarshalTypeError
	if errors.As(err, &mistyped) {
		return fmt.Errorf("%s: expected %s, not %s", mistyped.Field, mistyped.Type.Kind(), mistyped.Value)
	}
	message := strings.TrimPrefix(err.Error(), "json: ")
	if !strings.HasPrefix(message, "unknown field") {
		return errors.New(message)
	}
	if names := fieldNames(settings); len(names) > 0 {
		return fmt.Errorf("%s; the settings are %s", message, strings.Join(names, ", "))
	}
	return fmt.Errorf("%s; there are no settings", message)
}

func fieldNames(settings reflect.Type) []string {
	if settings.Kind() != reflect.Struct {
		return nil
	}
	var names []string
	for _, field := range reflect.VisibleFields(settings) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if !field.IsExported() || name == "-" || (field.Anonymous && name == "") {
			continue
		}
		if name == "" {
			name = field.Name
		}
		names = append(names, name)
	}
	return names
}

// settingsSchema is a JSON Schema that names the fields.
func settingsSchema(settings reflect.Type) string {
	if settings.Kind() != reflect.Struct {
		return `{"type":"object"}`
	}
	properties := map[string]struct{}{}
	for _, name := range fieldNames(settings) {
		properties[name] = struct{}{}
	}
	return toJSON(map[string]any{"type": "object", "properties": properties, "additionalProperties": false})
}

func toJSON(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

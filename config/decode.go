package config

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"gopkg.in/yaml.v3"
)

// decoder fills structs, ours and the connectors', from a resolved tree. Unlike
// the YAML library it goes on after a mistake, matches keys in any letter case,
// notes their lines, and shows no value that may be a secret.
type decoder struct {
	*ledger
	broken     map[*yaml.Node]bool
	connectors []Connector
	keys       map[reflect.Type][]key
	// values is the resolver's count, and what partitions add to it.
	values int
}

// key is a struct field that a file can set.
type key struct {
	name  string
	index []int
}

func keysOf(t reflect.Type) []key {
	var keys []key
	for i := range t.NumField() {
		field := t.Field(i)
		name, flags, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		switch {
		case strings.Contains(flags, "inline"):
			for _, inner := range keysOf(field.Type) {
				keys = append(keys, key{name: inner.name, index: append([]int{i}, inner.index...)})
			}
		case name != "" && name != "-" && field.IsExported():
			keys = append(keys, key{name: name, index: []int{i}})
		}
	}
	return keys
}

// fieldsOf returns the fields of a struct by key.
func (d *decoder) fieldsOf(v reflect.Value) map[string]reflect.Value {
	keys, ok := d.keys[v.Type()]
	if !ok {
		keys = keysOf(v.Type())
		d.keys[v.Type()] = keys
	}
	fields := make(map[string]reflect.Value, len(keys))
	for _, k := range keys {
		fields[k.name] = v.FieldByIndex(k.index)
	}
	return fields
}

// fail reports a value that cannot be read.
func (d *decoder) fail(n *yaml.Node, path, format string, args ...any) {
	d.unread[path] = true
	d.add(n.Line, path, format, args...)
}

// decode sets v from n. A key with no value is like one that is left out.
func (d *decoder) decode(n *yaml.Node, v reflect.Value, path string) {
	if d.isFull() {
		return
	}
	if d.broken[n] {
		d.unread[path] = true
		return
	}
	if isNull(n) {
		return
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		d.decode(n, v.Elem(), path)
		return
	}
	if custom, ok := v.Addr().Interface().(yaml.Unmarshaler); ok {
		if err := custom.UnmarshalYAML(n); err != nil {
			d.fail(n, path, "%s", explainCustom(err))
		}
		return
	}
	_, shortRate := v.Addr().Interface().(*RateLimit)
	switch {
	case v.Kind() == reflect.Slice:
		d.decodeList(n, v, path)
	case v.Kind() != reflect.Struct && v.Kind() != reflect.Map,
		v.Type() == reflect.TypeFor[time.Time](),
		shortRate && n.Kind == yaml.ScalarNode:
		d.decodeScalar(n, v, path)
	case n.Kind != yaml.MappingNode:
		d.fail(n, path, "must be a block of keys%s", d.exampleKeys(v))
	case v.Kind() == reflect.Map:
		d.decodeMap(n, v, path)
	case v.Type() == reflect.TypeFor[Flow]():
		d.decodeFlow(n, v.Addr().Interface().(*Flow), path)
	default:
		d.decodeFields(n, d.fieldsOf(v), path, func(name string) string { return d.misplaced(name, path) })
	}
}

func (d *decoder) exampleKeys(v reflect.Value) string {
	if v.Kind() != reflect.Struct {
		return ", each written name: value"
	}
	var names []string
	for _, k := range keysOf(v.Type()) {
		names = append(names, k.name)
	}
	return " such as " + strings.Join(names[:min(len(names), 3)], ", ")
}

// quotedByLibrary matches the excerpt of a value in an error of the YAML library.
var quotedByLibrary = regexp.MustCompile("(?s) `.*`")

func explainCustom(err error) string {
	var mismatch *yaml.TypeError
	if errors.As(err, &mismatch) {
		return quotedByLibrary.ReplaceAllString(strings.Join(mismatch.Errors, "; "), "")
	}
	return err.Error()
}

// decodeFields sets the fields that a mapping names. For any other key,
// elsewhere says where it belongs, or returns "" if it does not know the key.
func (d *decoder) decodeFields(n *yaml.Node, fields map[string]reflect.Value, path string, elsewhere func(name string) string) {
	seen := map[string]int{}
	for nameNode, value := range pairs(n) {
		if d.isFull() {
			return
		}
		name := strings.ToLower(nameNode.Value)
		at := join(path, showKey(name))
		if line, twice := seen[name]; twice {
			d.add(nameNode.Line, at, "is given twice; the first is on line %d", line)
			continue
		}
		seen[name] = nameNode.Line
		if field, ok := fields[name]; ok {
			d.lines[at] = nameNode.Line
			d.decode(value, field, at)
			continue
		}
		at = join(path, showKey(nameNode.Value))
		if problem := elsewhere(name); problem != "" {
			if problem != undecided {
				d.add(nameNode.Line, at, "%s", problem)
			}
			continue
		}
		known := slices.Sorted(maps.Keys(fields))
		if meant, slip := nearest(name, known); slip && lookup(n, meant) == nil {
			d.unread[join(path, meant)] = true
		}
		d.add(nameNode.Line, at, "unknown key; %s", suggest(name, known))
	}
}

// misplaced recognises a key that is indented wrongly.
func (d *decoder) misplaced(name, path string) string {
	if _, ok := d.fieldsOf(reflect.ValueOf(&Flow{}).Elem())[name]; ok && path == "" && name != "stream" {
		return "unknown key here; it belongs in a flow, under streams"
	}
	if _, ok := d.fieldsOf(reflect.ValueOf(&Config{}).Elem())[name]; ok && path != "" && parent(path) == "streams" && name != "streams" {
		return "unknown key here; it belongs at the top level"
	}
	return ""
}

// decodeList takes a lone value as a list of one.
func (d *decoder) decodeList(n *yaml.Node, v reflect.Value, path string) {
	items := n.Content
	switch n.Kind {
	case yaml.MappingNode:
		d.fail(n, path, "must be a list, with a - before each entry")
		return
	case yaml.ScalarNode:
		items = []*yaml.Node{n}
	}
	if len(items) > maxEntries {
		d.fail(n, path, "has more than %d entries", maxEntries)
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, entry := range items {
		if d.isFull() {
			return
		}
		d.lines[item(path, i)] = entry.Line
		if isNull(entry) {
			d.fail(entry, item(path, i), "is empty")
		}
		d.decode(entry, v.Index(i), item(path, i))
	}
}

// decodeMap keeps the letter case of the keys, which are the user's own.
func (d *decoder) decodeMap(n *yaml.Node, v reflect.Value, path string) {
	v.Set(reflect.MakeMap(v.Type()))
	for nameNode, valueNode := range pairs(n) {
		at := join(path, showKey(nameNode.Value))
		name, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		d.decodeScalar(nameNode, name, at)
		if v.MapIndex(name).IsValid() {
			d.add(nameNode.Line, at, "is given twice; the first is on line %d", d.lines[at])
			continue
		}
		d.lines[at] = nameNode.Line
		d.decode(valueNode, value, at)
		v.SetMapIndex(name, value)
	}
}

func (d *decoder) decodeScalar(n *yaml.Node, v reflect.Value, path string) {
	if n.Kind != yaml.ScalarNode {
		d.fail(n, path, "must be a single value; put text that starts with { or [ in quotes")
		return
	}
	if v.Kind() == reflect.String {
		v.SetString(n.Value)
		return
	}
	if err := setScalar(v, strings.TrimSpace(n.Value)); err != nil {
		shown := quote(n.Value)
		if n.LineComment == fromEnvironment {
			shown = "the value from the environment"
		}
		d.fail(n, path, "%s %v", shown, err)
	}
}

func setScalar(v reflect.Value, text string) (err error) {
	switch field := v.Addr().Interface().(type) {
	case *time.Duration:
		if text != "" { // templates write an unset duration as ""
			*field, err = parseDuration(text)
		}
	case *time.Time:
		if text != "" {
			*field, err = parseTime(text)
		}
	case *Bytes:
		*field, err = parseBytes(text)
	case *RateLimit:
		*field, err = parseRate(text)
	default:
		err = setPlain(v, text)
	}
	return err
}

func setPlain(v reflect.Value, text string) error {
	switch {
	case v.Kind() == reflect.Bool:
		on, err := parseBool(text)
		v.SetBool(on)
		return err
	case v.CanFloat():
		n, err := parseNumber(text)
		v.SetFloat(n)
		return err
	case !v.CanInt() && !v.CanUint():
		return fmt.Errorf("cannot be set from a file, being a %s", v.Type())
	}
	n, err := parseWhole(text)
	switch {
	case err != nil:
		return err
	case v.CanInt() && !v.OverflowInt(n):
		v.SetInt(n)
	case v.CanUint() && n >= 0 && !v.OverflowUint(uint64(n)):
		v.SetUint(uint64(n))
	default:
		return errors.New("is out of range")
	}
	return nil
}

package jsapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// fields is a stream's configuration by the server's names.
type fields map[string]json.RawMessage

// Edited is the outcome of [Stream.Edit].
type Edited struct {
	// Info is the stream as it is afterwards.
	Info *jetstream.StreamInfo
	// Changed names the settings that the server took, and Refused gives its reason for each of the others.
	Changed []string
	Refused map[string]error
}

// Edit gives the stream the configuration that decide makes of its present state, if that is another.
// Fields that nats.go does not know stay as they are. A setting that the server refuses does not hold up the rest.
func (s Stream) Edit(ctx context.Context, decide func(*jetstream.StreamInfo) jetstream.StreamConfig) (Edited, error) {
	reply, err := call[json.RawMessage](ctx, s.Conn, "STREAM.INFO."+s.Name, nil)
	if err != nil {
		return Edited{}, err
	}
	var raw struct{ Config fields }
	edited := Edited{Info: &jetstream.StreamInfo{}, Refused: map[string]error{}}
	if err := errors.Join(json.Unmarshal(*reply, &raw), json.Unmarshal(*reply, edited.Info)); err != nil {
		return Edited{}, err
	}
	was := fieldsOf(edited.Info.Config)
	wanted := fieldsOf(decide(edited.Info))
	pending := differing(was, wanted)
	if len(pending) == 0 {
		return edited, nil
	}

	// try returns only an error that is no refusal.
	try := func(names ...string) error {
		cfg := raw.Config.with(wanted, names)
		info, err := call[jetstream.StreamInfo](ctx, s.Conn, "STREAM.UPDATE."+s.Name, cfg)
		if _, refused := errors.AsType[*Error](err); err != nil && (!refused || Is(err, ClusterUnavailable, StreamNotFound)) {
			return err
		}
		for _, name := range names {
			edited.Refused[name] = err
		}
		if err == nil {
			raw.Config, edited.Info, edited.Changed = cfg, info, append(edited.Changed, names...)
			maps.DeleteFunc(edited.Refused, func(_ string, err error) bool { return err == nil })
		}
		return nil
	}
	if err := try(pending...); err != nil || len(pending) == 1 {
		return edited, err
	}
	// One setting may need another, so go round until no more are taken.
	for taken := -1; taken < len(edited.Changed); {
		taken = len(edited.Changed)
		for _, name := range slices.Sorted(maps.Keys(edited.Refused)) {
			if err := try(name); err != nil {
				return edited, err
			}
		}
	}
	return edited, nil
}

// Differing names the settings in which two configurations differ.
func Differing(a, b jetstream.StreamConfig) []string {
	if reflect.DeepEqual(a, b) { // as at nearly every look, and JSON costs far more
		return nil
	}
	return differing(fieldsOf(a), fieldsOf(b))
}

// fieldsOf leaves out the metadata that the server sets by itself.
func fieldsOf(cfg jetstream.StreamConfig) (f fields) {
	cfg.Metadata = maps.Clone(cfg.Metadata)
	maps.DeleteFunc(cfg.Metadata, func(key, _ string) bool { return strings.HasPrefix(key, "_nats.") })
	text, _ := json.Marshal(cfg) // fails only on values that no server sends
	_ = json.Unmarshal(text, &f)
	return f
}

func differing(a, b fields) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return bytes.Equal(a[name], b[name]) })
}

// with gives f with the named fields of another.
func (f fields) with(other fields, names []string) fields {
	changed := maps.Clone(f)
	for _, name := range names {
		changed[name] = other[name]
		if other[name] == nil {
			delete(changed, name)
		}
	}
	return changed
}

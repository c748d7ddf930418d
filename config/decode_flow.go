package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/streamreplicator/sr/internal/nats/natsurl"
)

// undecided stands for the place of a key that cannot be judged, since the URL
// that would choose its connector is itself a mistake.
const undecided = "?"

// side is one end of a flow: "source" or "target".
type side string

const (
	sourceSide side = "source"
	targetSide side = "target"
)

func (s side) urlKey() string { return string(s) + "_url" }

// settingsOf returns a connector's empty settings for this side, or nil.
func (s side) settingsOf(c Connector) Settings {
	switch {
	case s == sourceSide && c.Source != nil:
		return c.Source()
	case s == targetSide && c.Target != nil:
		return c.Target()
	}
	return nil
}

// decodeFlow reads the common keys and those of the connectors that the URLs choose.
func (d *decoder) decodeFlow(n *yaml.Node, f *Flow, path string) {
	f.SourceSettings = d.chooseConnector(n, sourceSide, path)
	f.TargetSettings = d.chooseConnector(n, targetSide, path)

	fields := map[string]reflect.Value{}
	if f.SourceSettings != nil {
		fields = d.fieldsOf(reflect.ValueOf(f.SourceSettings).Elem())
	}
	if f.TargetSettings != nil {
		for name, field := range d.fieldsOf(reflect.ValueOf(f.TargetSettings).Elem()) {
			// Given to both, one end's password would be sent to the other.
			if _, shared := fields[name]; shared && lookup(n, name) != nil {
				d.fail(lookup(n, name), join(path, name), "is a setting of both the source and the target, so it is ambiguous")
			}
			fields[name] = field
		}
	}
	maps.Copy(fields, d.fieldsOf(reflect.ValueOf(f).Elem()))
	d.decodeFields(n, fields, path, func(name string) string { return d.otherConnector(n, name, path) })
	if f.Partitions > 1 && f.Partitions <= maxPartitions {
		d.values += (f.Partitions - 1) * countValues(n)
	}
}

// chooseConnector returns the settings that the URL's scheme asks for, or nil for NATS.
func (d *decoder) chooseConnector(flow *yaml.Node, end side, path string) Settings {
	url := lookup(flow, end.urlKey())
	if url == nil || d.broken[url] {
		return nil
	}
	scheme, known := natsurl.Scheme(url.Value), natsurl.Schemes()
	if slices.Contains(known, scheme) {
		return nil
	}
	otherSide := false
	for _, c := range d.connectors {
		settings := end.settingsOf(c)
		switch chosen := slices.Contains(c.Schemes, scheme); {
		case chosen && settings != nil:
			return settings
		case chosen:
			otherSide = true
		case settings != nil:
			known = append(known, c.Schemes...)
		}
	}
	problem := fmt.Sprintf("the scheme %s:// is unknown", scheme)
	if otherSide {
		problem = fmt.Sprintf("%s:// cannot be a %s", scheme, end)
	} else if meant, slip := nearest(scheme, known); slip {
		problem += fmt.Sprintf(" (did you mean %s://?)", meant)
	}
	d.fail(url, join(path, end.urlKey()), "%s; a %s is one of %s", problem, end, strings.Join(known, ", "))
	return nil
}

// otherConnector says which connectors have a key that this flow's do not.
func (d *decoder) otherConnector(flow *yaml.Node, name, path string) string {
	var owners []string
	for _, end := range []side{sourceSide, targetSide} {
		var schemes []string
		for _, c := range d.connectors {
			if settings := end.settingsOf(c); settings != nil {
				if _, has := d.fieldsOf(reflect.ValueOf(settings).Elem())[name]; has {
					schemes = append(schemes, c.Schemes[0]+"://")
				}
			}
		}
		if len(schemes) == 0 {
			continue
		}
		url := lookup(flow, end.urlKey())
		if url == nil || d.broken[url] || d.anyUnread(path, end.urlKey()) {
			return undecided
		}
		owners = append(owners, fmt.Sprintf("a %s of %s, and %s is %s://", end, strings.Join(schemes, " or "), end.urlKey(), natsurl.Scheme(url.Value)))
	}
	if len(owners) == 0 {
		return d.misplaced(name, path)
	}
	return "is a setting for " + strings.Join(owners, "; or for ")
}

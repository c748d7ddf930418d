package checkpoint

import (
	"maps"
	"net/url"
	"slices"
)

// Destinations records which incarnation of each stream, index or topic a flow has been filling.
// It has the form of a URL's query, so that a checkpoint that holds it can be compared with ==.
type Destinations string

// With adds the present incarnations, in which "" stands for a destination that does not exist yet.
// replaced names one that cannot have what the flow has written so far, or is "".
func (d Destinations) With(present map[string]string) (next Destinations, replaced string) {
	recorded, _ := url.ParseQuery(string(d)) // only this method writes it
	hasNew := false
	for _, name := range slices.Sorted(maps.Keys(present)) {
		was := recorded.Get(name)
		isNew := d != "" && !recorded.Has(name)
		isRecreated := was != "" && was != present[name]
		if isNew || isRecreated {
			replaced = name
		}
		hasNew = hasNew || isNew
	}
	if hasNew {
		clear(recorded) // the flow may have left the others, which then miss its later changes
	}
	for name, incarnation := range present {
		recorded.Set(name, incarnation)
	}
	return Destinations(recorded.Encode()), replaced
}

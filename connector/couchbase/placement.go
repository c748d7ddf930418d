package couchbase

import (
	"fmt"
	"maps"
	"strings"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// This file asks the target's settings where each collection's documents go, and under which ids.

// example stands for any message of a collection, as the target gets it.
func (s *source) example(collection string) *connector.Message {
	flow := &s.env.Flow
	mapping := subjects.NewMapping(flow.TargetSubjectPrefix, flow.TargetSubjectRemove, flow.Stream, flow.TargetStream)
	return &connector.Message{Collection: collection, Subject: mapping.Apply(s.subjects[collection])}
}

// route says where each collection goes. It fails if one goes nowhere.
func (s *source) route(router connector.Router) (string, error) {
	var routes []string
	for _, collection := range s.settings.Collections {
		destination, err := router.Destination(s.example(collection))
		if err != nil {
			return "", err
		}
		routes = append(routes, collection+" goes to "+destination)
	}
	return strings.Join(routes, ", "), nil
}

// fitIDs stops a flow whose documents would get other ids unasked. A target puts a collection's name in
// an id only where collections meet, so an edit to the flow can change the ids of one that it has been copying.
func (s *source) fitIDs(saved *checkpoint) error {
	namer, keepsDocuments := s.env.Flow.TargetSettings.(connector.Namer)
	if !keepsDocuments {
		return nil
	}
	isPrefixed, asked := namer.NamesCollection(connector.Origin{ManyCollections: len(s.settings.Collections) > 1})
	next := map[string]bool{}
	maps.Copy(next, saved.Prefixed) // a collection that was removed may come back
	for _, collection := range s.settings.Collections {
		was, known := next[collection]
		next[collection] = isPrefixed(s.example(collection))
		if known && was != next[collection] && !asked {
			ids := map[bool]string{false: "7", true: collection + ":7"}
			return fmt.Errorf("%w: the documents of collection %s have ids such as %s, and would now get %s, so the present ones would never be updated or deleted; "+
				"to keep the ids, set key_with_table: %t", connector.ErrFatal, collection, ids[was], ids[!was], was)
		}
	}
	saved.unsaved = saved.unsaved || !maps.Equal(saved.Prefixed, next)
	saved.Prefixed = next
	return nil
}

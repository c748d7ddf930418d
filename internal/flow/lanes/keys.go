package lanes

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/streamreplicator/sr/connector"
)

const maxKeyLength = 8 << 10

// Keys finds the key and the id of each message of one origin.
type Keys struct {
	settings *Settings
	origin   connector.Origin
	// shared is nil if no key needs its collection.
	shared func(*connector.Message) bool
}

// Keys applies s to the messages of origin. shared reports whether a message goes
// to a place where those of another collection may go too, and so needs the name
// of its own in its id. It is nil where equal keys do no harm.
func (s *Settings) Keys(origin connector.Origin, shared func(*connector.Message) bool) *Keys {
	switch {
	case s.KeyWithTable != nil && *s.KeyWithTable:
		shared = Always
	case !s.MayCollide(origin):
		shared = nil
	}
	return &Keys{settings: s, origin: origin, shared: shared}
}

// Always is what a target with one place for everything gives to [Settings.Keys].
func Always(*connector.Message) bool { return true }

// MayCollide reports whether two messages of origin can have one key without the settings' meaning them to.
func (s *Settings) MayCollide(origin connector.Origin) bool {
	return origin.ManyCollections && !s.fixesIDs()
}

func (s *Settings) fixesIDs() bool { return s.KeyWithTable != nil || s.key().IsSet() }

// NamesCollection gives the results of [connector.Namer].
func (k *Keys) NamesCollection() (names func(*connector.Message) bool, asked bool) {
	return k.names, k.settings.fixesIDs()
}

func (k *Keys) names(m *connector.Message) bool {
	return k.shared != nil && m.Collection != "" && k.shared(m)
}

// Identify fills in the item's lane, operation and parent.
func (k *Keys) Identify(item *Item) (err error) {
	var key string
	item.Op = item.Message.Op
	switch selector := k.settings.key(); {
	case item.routed():
		key = item.Route.ID
	case selector.IsSet() && !item.Barrier:
		if key, err = selector.Read(item.Message); err != nil {
			return fmt.Errorf("the message has no key: %w", err)
		}
	default:
		// Each change to a table without a primary key is an event too.
		if item.Key == "" && item.Op == connector.Delete && len(item.Data) > 0 {
			item.Op = connector.Put
		}
		key = cmp.Or(item.Key, item.Collection, item.Subject)
		if key == "" || item.Key == "" && item.Op != connector.Put {
			return errors.New("the message has no key: its source gave none, so set key_field or key_header")
		}
		item.Event = item.Op == connector.Put && (k.origin.Events || item.Key == "")
	}
	if len(key) > maxKeyLength {
		return fmt.Errorf("the key has %d bytes, and the limit is %d", len(key), maxKeyLength)
	}
	item.Lane = key
	if k.settings.AfterField != "" {
		item.parent = scalar(item.Data, k.settings.AfterField)
	}
	return nil
}

// Key is the item's key as the target gets it. The lane never names a
// collection, so that after_field can name a row of another table.
func (k *Keys) Key(item *Item) string {
	if item.Event || item.routed() || !k.names(item.Message) {
		return item.Lane
	}
	return item.Collection + ":" + item.Lane
}

// DocumentID is the id under which the target keeps the item.
func (k *Keys) DocumentID(item *Item) string {
	if item.Event {
		return k.MessageID(item)
	}
	return k.Key(item)
}

// Documents gives the result of [connector.Documenter]. places is nil if the target has one place for everything.
func (k *Keys) Documents(places *Chooser) connector.Documents {
	return connector.Documents{Rekeyed: k.settings.key().IsSet(), Name: func(m *connector.Message) string {
		item := Item{Message: m}
		isWhole := m.Op == connector.Put || m.Op == connector.Delete
		if !isWhole || k.Identify(&item) != nil || item.Event {
			return ""
		}
		place := ""
		if places != nil {
			place, _ = places.Choose(m) // a message without one is refused
		}
		return place + " " + k.Key(&item)
	}}
}

// MessageID is the same each time that the item is sent, and unlike any other's.
func (k *Keys) MessageID(item *Item) string { return k.origin.ID(item.Message) }

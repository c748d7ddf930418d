package plan

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strings"
	"sync"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
)

// carry says when a target that sr made gets a setting of its source. Each value includes those before it.
type carry int

const (
	never carry = iota
	// atHandOver is for what would get in the way of copying.
	atHandOver
	atCreation
	// whenEdited follows every edit, whenWider a limit that is raised, and whenAllowed a feature that is turned on.
	whenEdited
	whenWider
	whenAllowed
)

// setting is one field of a stream's configuration.
type setting struct {
	// name is the server's.
	name  string
	carry carry
	// permanent says that the server does not let it be turned off.
	permanent bool
	// effect is what a user notices if the target lacks the source's value. It is "" if only declaring the stream shows it.
	effect string
}

// settings has every field but the stream's name. A test holds it against the server's own list.
func settings() []setting {
	const drops = "the target drops or refuses messages that the source holds"
	return []setting{
		{name: "description", carry: whenEdited},
		{name: "metadata", carry: whenEdited},
		{name: "compression", carry: whenEdited},
		{name: "subjects", carry: atHandOver}, // until then, they are those of the copies

		{name: "max_msgs", carry: whenWider, effect: drops},
		{name: "max_bytes", carry: whenWider, effect: drops},
		{name: "max_age", carry: whenWider, effect: drops},
		{name: "max_msgs_per_subject", carry: whenWider, effect: drops},
		{name: "max_msg_size", carry: whenWider, effect: "the target refuses messages that the source takes"},

		{name: "allow_direct", carry: whenAllowed, effect: "the target answers no direct gets"},
		{name: "allow_rollup_hdrs", carry: whenAllowed, effect: "a rollup removes no earlier message from the target"},
		{name: "allow_msg_ttl", carry: whenAllowed, permanent: true, effect: "a message's own TTL does not expire its copy"},
		{name: "allow_atomic", carry: whenAllowed, effect: "the target refuses atomic batches"},

		{name: "storage", carry: atCreation, effect: "a stream in memory loses its messages when its servers stop"},
		{name: "num_replicas", carry: atCreation, effect: "the two streams survive the loss of a different number of servers"},
		// A flow counts on the window having held for the ids that it has sent, so it never widens it.
		{name: "duplicate_window", carry: atCreation, effect: "the target drops a publisher's repeats for a different time"},
		{name: "deny_delete", carry: atCreation, permanent: true, effect: "messages can be deleted from one stream and not from the other"},
		{name: "deny_purge", carry: atCreation, permanent: true, effect: "one stream can be purged and the other cannot"},
		{name: "first_seq", carry: atCreation}, // later it would purge the copies

		{name: "retention", carry: atHandOver, effect: "an acknowledgement removes a message from one stream and not from the other"},
		{name: "discard", carry: atHandOver, effect: "when full, one stream refuses new messages and the other drops old ones"},
		{name: "discard_new_per_subject", carry: atHandOver, effect: "when a subject is full, one stream refuses new messages and the other drops old ones"},
		{name: "max_consumers", carry: atHandOver, effect: "the streams allow a different number of consumers"},
		{name: "consumer_limits", carry: atHandOver, effect: "consumers get other defaults and limits on the target"},
		{name: "subject_transform", carry: atHandOver, effect: "the streams store a published message under different subjects"},
		{name: "republish", carry: atHandOver, effect: "subscribers do not get the same republished messages from both streams"},
		{name: "subject_delete_marker_ttl", carry: atHandOver, effect: "the streams do not leave the same markers when messages expire"},
		{name: "allow_msg_schedules", carry: atHandOver, permanent: true, effect: "the target takes no schedules"},
		{name: "allow_batched", carry: atHandOver},

		{name: "allow_msg_counter", effect: "the target holds each counter's totals as plain messages, and refuses increments"},
		{name: "mirror", effect: "the target takes no messages from the mirrored stream by itself"},
		{name: "sources", effect: "the streams do not take messages from the same other streams"},
		{name: "sealed", effect: "the target can still be written to"},
		{name: "no_ack", effect: "the target acknowledges what is published"},
		{name: "persist_mode", effect: "one stream acknowledges a message before it is on disk"},
		{name: "mirror_direct"},
		{name: "placement"},
	}
}

func (s setting) isAboutSubjects() bool {
	return s.name == "subjects" || s.name == "subject_transform" || s.name == "republish"
}

// fieldIndexes finds a field of a stream's configuration by the server's name for it.
var fieldIndexes = sync.OnceValue(func() map[string][]int {
	indexes := map[string][]int{}
	for field := range reflect.TypeFor[js.StreamConfig]().Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		indexes[name] = field.Index
	}
	return indexes
})

// in is the setting's field of cfg.
func (s setting) in(cfg *js.StreamConfig) reflect.Value {
	index, ok := fieldIndexes()[s.name]
	if !ok {
		panic("no stream setting " + s.name)
	}
	return reflect.ValueOf(cfg).Elem().FieldByIndex(index)
}

// give sets the setting in one configuration to its value in another.
func (s setting) give(to, from *js.StreamConfig) { s.in(to).Set(s.in(from)) }

func (s setting) same(a, b *js.StreamConfig) bool {
	inA, inB := s.in(a), s.in(b)
	identical := inA.Comparable() && inA.Equal(inB) // as most are, and words cost far more
	return identical || s.show(a) == s.show(b)
}

// bound is a limit's value, which is the largest number if there is no limit.
func (s setting) bound(cfg *js.StreamConfig) int64 {
	if limit := s.in(cfg).Int(); limit > 0 {
		return limit
	}
	return math.MaxInt64
}

// show words the setting's value. Values that mean the same to the server get the same words.
func (s setting) show(cfg *js.StreamConfig) string {
	field := s.in(cfg)
	if strings.HasPrefix(s.name, "max_") && field.Int() <= 0 {
		return "unlimited"
	}
	value := field.Interface()
	switch typed := value.(type) {
	case time.Duration, []string:
		return fmt.Sprint(value)
	case map[string]string:
		value = withoutKeys(typed, serverKeys)
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // subjects have ">"
	_ = encoder.Encode(value)    // the server has sent it as JSON
	switch shown := strings.Trim(text.String(), "\"\n"); shown {
	case "null", "{}", "[]", "":
		return "not set"
	default:
		return shown
	}
}

// Difference is a setting in which a target is unlike its source.
type Difference struct {
	// Setting is the server's name for it.
	Setting string
	// Detail gives both values and what follows from them, and Remedy says what to do, if anything can be done.
	Detail, Remedy string
	// Wider says that the target keeps more than its source, and so lacks nothing.
	Wider bool
}

func (s setting) difference(target, source *js.StreamConfig, effect, remedy string) Difference {
	detail := fmt.Sprintf("%s is %s on the target and %s on the source", s.name, s.show(target), s.show(source))
	if effect != "" {
		detail += ": " + effect
	}
	return Difference{Setting: s.name, Detail: detail, Remedy: remedy}
}

// Package consumers puts a durable consumer at a sequence and keeps its configuration, so that
// the application can still declare it. It never leaves one past a message that it has yet to get.
//
// A [Placer] does that for one consumer, as sr cutover needs. A [Follower] keeps all the consumers
// of a replica like those of its source.
package consumers

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/jetstream/durable"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// Settings is a consumer's configuration by its JSON fields, also those that nats.go does not know.
// It has no empty value and none of the server's own metadata, so that two can be compared.
// Its methods change nothing in place.
type Settings map[string]any

// SettingsOf reads a configuration that has been decoded once already.
func SettingsOf(c *jsapi.WholeConsumer) Settings {
	s := Settings{}
	decoder := json.NewDecoder(bytes.NewReader(c.RawConfig))
	decoder.UseNumber()
	_ = decoder.Decode(&s)
	maps.DeleteFunc(s.metadata(), func(key string, _ any) bool { return strings.HasPrefix(key, "_nats.") })
	maps.DeleteFunc(s, func(_ string, value any) bool { return isEmpty(value) })
	if c.Config.Durable != "" {
		s["name"] = c.Config.Durable // older clients leave it out
	}
	return s
}

func isEmpty(value any) bool {
	switch v := value.(type) {
	case map[string]any:
		return len(v) == 0
	case []any:
		return len(v) == 0
	}
	return value == nil || value == false || value == "" || value == json.Number("0")
}

func (s Settings) metadata() map[string]any {
	metadata, _ := s["metadata"].(map[string]any)
	return metadata
}

// Config gives the fields that nats.go knows.
func (s Settings) Config() (cfg js.ConsumerConfig) {
	data, _ := json.Marshal(s) // it was JSON before
	_ = json.Unmarshal(data, &cfg)
	return cfg
}

// Without leaves fields out.
func (s Settings) Without(fields ...string) Settings {
	s = maps.Clone(s)
	for _, field := range fields {
		delete(s, field)
	}
	return s
}

// WithFilters replaces the filters.
func (s Settings) WithFilters(filters []string) Settings {
	s = s.Without("filter_subject", "filter_subjects")
	if len(filters) == 1 {
		s["filter_subject"] = filters[0]
		return s
	}
	var list []any
	for _, filter := range filters {
		list = append(list, filter)
	}
	s["filter_subjects"] = list
	return s
}

// Differences names the fields that differ, in order. A pause is a state rather than a setting, and is left out.
func (s Settings) Differences(other Settings) (fields []string) {
	both := maps.Clone(s)
	maps.Copy(both, other)
	for field := range both {
		if field != "pause_until" && !reflect.DeepEqual(s[field], other[field]) {
			fields = append(fields, field)
		}
	}
	slices.Sort(fields)
	return fields
}

func startFields() []string { return []string{"deliver_policy", "opt_start_seq", "opt_start_time"} }

// startingAt replaces the deliver policy with a start sequence.
func (s Settings) startingAt(seq uint64) Settings {
	s = s.Without(startFields()...)
	s["deliver_policy"] = "by_start_sequence"
	s["opt_start_seq"] = json.Number(strconv.FormatUint(seq, 10))
	return s
}

// StartingLike takes another's deliver policy.
func (s Settings) StartingLike(other Settings) Settings {
	s = s.Without(startFields()...)
	for _, field := range startFields() {
		if value, ok := other[field]; ok {
			s[field] = value
		}
	}
	return s
}

// canBecome reports whether an update can turn s into other on a stream with this retention.
func (s Settings) canBecome(other Settings, retention js.RetentionPolicy) bool {
	fixed := append(startFields(), "durable_name", "ack_policy", "replay_policy", "idle_heartbeat", "flow_control", "max_waiting", "mem_storage")
	if retention == js.WorkQueuePolicy { // the server would delete the jobs below the ack floor that a new filter matches
		fixed = append(fixed, "filter_subject", "filter_subjects")
	}
	sameMode := (s["deliver_subject"] == nil) == (other["deliver_subject"] == nil)
	return sameMode && !slices.ContainsFunc(s.Differences(other), func(field string) bool { return slices.Contains(fixed, field) })
}

// IsApplications reports whether a consumer is an application's durable: not an ephemeral, a flow's,
// or one that feeds a mirror or a source of the server's own.
func IsApplications(c *jsapi.WholeConsumer) bool {
	if c.Config.Durable == "" || durable.IsReplicators(&c.ConsumerInfo) || c.Config.AckPolicy == js.AckFlowControlPolicy {
		return false
	}
	mayBeSourcing := bytes.Contains(c.RawConfig, []byte(`"sourcing"`))
	return !mayBeSourcing || SettingsOf(c)["sourcing"] != true
}

// FitReplicas makes a consumer follow the target stream's number of replicas, where it cannot keep its own.
func (s Settings) FitReplicas(source, target *js.StreamConfig) (_ Settings, warning string) {
	replicas := s.Config().Replicas
	// The replica of an interest stream has limits retention until it is promoted.
	mustMatch := source.Retention != js.LimitsPolicy || target.Retention != js.LimitsPolicy
	if replicas == 0 || replicas == target.Replicas || replicas < target.Replicas && !mustMatch {
		return s, ""
	}
	return s.Without("num_replicas"), fmt.Sprintf("its num_replicas is %d, and follows the target stream's %d instead; "+
		"an application that asks for %[1]d there may be refused", replicas, target.Replicas)
}

package replicator

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Fleet is a site's flows, each as the node that runs it sees it. It holds no secrets.
type Fleet struct {
	// Verdict is [AllReady], or counts the flows of each concern and the notices.
	Verdict string `json:"verdict"`
	Nodes   []Node `json:"nodes"`
	// Flows has the gravest concerns first, and is otherwise sorted by stream and name.
	// A flow that is not elected is there once for each node that runs it.
	Flows   []FleetFlow `json:"flows"`
	Notices []Notice    `json:"notices"`
}

// AllReady is the verdict on a fleet with no concern and no notice.
const AllReady = "ready"

// Node is a process of the fleet.
type Node struct {
	// Name is the host's name. If a host has several nodes, the end of the process's id follows.
	Name string `json:"name"`
	// Self marks the node that was asked.
	Self bool `json:"self,omitempty"`
	// Live is false for a node that has fallen silent without saying that it stops.
	Live bool `json:"live"`
	// AgeSeconds is how long ago it was last heard.
	AgeSeconds float64 `json:"age_seconds"`
	// Flows counts those that it runs.
	Flows int `json:"flows"`
}

// Notice is trouble that no flow's status shows.
type Notice struct {
	// Node names the nodes that have it, with commas between them.
	Node string `json:"node,omitempty"`
	Text string `json:"text"`
}

// The states that a flow has only in a [Fleet]. There, [Standby] is a flow whose leader shares no status with this node.
const (
	Stalled State = "stalled" // running, but not ready
	Unknown State = "unknown" // no node is known to run it
)

// FleetFlow is a flow's status on the node that runs it. Its missed messages and dead letters
// include those of the nodes that led it before. In JSON, a figure that is not known is null.
type FleetFlow struct {
	FlowStatus
	// Node is the name of the node whose status this is, and AgeSeconds how long ago it gave it.
	Node       string  `json:"node,omitempty"`
	AgeSeconds float64 `json:"age_seconds"`
	// Unseen says why none of the figures is known. It is empty if they are.
	Unseen  string  `json:"unseen,omitempty"`
	Concern Concern `json:"concern,omitempty"`
}

// MarshalJSON writes null in place of each figure that is not known.
func (f FleetFlow) MarshalJSON() ([]byte, error) {
	type plain FleetFlow
	seen := f.Unseen == ""
	return json.Marshal(struct {
		plain
		Copied      *uint64  `json:"copied"`
		CopiedBytes *uint64  `json:"copied_bytes"`
		Skipped     *uint64  `json:"skipped"`
		Missed      *uint64  `json:"missed"`
		DeadLetters *uint64  `json:"dead_letters"`
		Sequence    *uint64  `json:"sequence"`
		Rate        *float64 `json:"rate"`
		LagMessages *uint64  `json:"lag_messages"`
		LagSeconds  *float64 `json:"lag_seconds"`
	}{
		plain(f), orNull(f.Copied, seen), orNull(f.CopiedBytes, seen), orNull(f.Skipped, seen), orNull(f.Missed, seen),
		orNull(f.DeadLetters, seen), orNull(f.Sequence, seen), orNull(f.Rate, seen),
		orNull(f.LagMessages, !f.LagUnknown), orNull(f.LagSeconds, !f.LagUnknown),
	})
}

func orNull[T any](value T, known bool) *T {
	if !known {
		return nil
	}
	return &value
}

// Concern is the gravest reason to look at a flow. It is empty if there is none.
type Concern string

// The concerns, gravest first.
const (
	NotReady       Concern = "not ready"
	Missed         Concern = "with missed messages"
	DeadLetters    Concern = "with dead letters"
	HeldUp         Concern = "held up"
	Behind         Concern = "behind"
	OutOfSight     Concern = "out of sight"
	UnknownLag     Concern = "with unknown lag"
	StaleConsumers Concern = "with stale consumers"
	Differing      Concern = "with differing settings"
)

func concerns() []Concern {
	return []Concern{NotReady, Missed, DeadLetters, HeldUp, Behind, OutOfSight, UnknownLag, StaleConsumers, Differing, ""}
}

// A flow is behind if its oldest message has waited for behindSeconds, or if
// behindMessages wait and it would take that long to copy them.
const (
	behindSeconds  = 5
	behindMessages = 1000
)

// staleConsumersSeconds is as in the alert SRReplicaConsumersStale.
const staleConsumersSeconds = 30

func (f *FleetFlow) concern() Concern {
	longQueue := f.LagMessages >= behindMessages && float64(f.LagMessages) > f.Rate*behindSeconds
	switch {
	case f.Unready != "":
		return NotReady
	case f.Unseen != "":
		return OutOfSight
	case f.Missed > 0:
		return Missed
	case f.DeadLetters > 0:
		return DeadLetters
	case f.HeldUp():
		return HeldUp
	case longQueue, f.LagSeconds >= behindSeconds:
		return Behind
	case f.LagUnknown:
		return UnknownLag
	case f.ConsumersAgeSeconds > staleConsumersSeconds:
		return StaleConsumers
	case len(f.Differences) > 0:
		return Differing
	}
	return ""
}

// judge gives each flow its concern, puts trouble first, and sets the verdict.
func (fleet *Fleet) judge() {
	counts, order := map[Concern]int{}, concerns()
	for i := range fleet.Flows {
		f := &fleet.Flows[i]
		f.Concern = f.concern()
		counts[f.Concern]++
	}
	slices.SortFunc(fleet.Flows, func(a, b FleetFlow) int {
		if a.Concern != b.Concern {
			return slices.Index(order, a.Concern) - slices.Index(order, b.Concern)
		}
		return cmp.Or(cmp.Compare(a.Stream, b.Stream), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Node, b.Node))
	})

	var parts []string
	for _, concern := range order {
		if concern != "" && counts[concern] > 0 {
			parts = append(parts, fmt.Sprint(counts[concern], " ", concern))
		}
	}
	if n := len(fleet.Notices); n == 1 {
		parts = append(parts, "1 notice")
	} else if n > 1 {
		parts = append(parts, fmt.Sprint(n, " notices"))
	}
	fleet.Verdict = cmp.Or(strings.Join(parts, ", "), AllReady)
}

// Alone is the fleet as far as this one status tells of it.
func (s Status) Alone() Fleet {
	self := sighting{self: true, bulletin: bulletin{Host: s.Host, Notices: s.Notices}}
	for _, f := range s.Flows {
		self.Flows = append(self.Flows, sharedFlow{FlowStatus: f})
	}
	return merge([]sighting{self}, nil)
}

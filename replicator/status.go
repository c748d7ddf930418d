package replicator

import "time"

// Status is one node's state at one moment; [Fleet] is that of them all. It holds no secrets.
type Status struct {
	Site  string       `json:"site"`
	Host  string       `json:"host"`
	Flows []FlowStatus `json:"flows"`
	// Notices words the trouble that is no flow's, such as heartbeats that fail.
	Notices []string `json:"notices,omitempty"`
}

// State is what a flow is doing on this node.
type State string

// The states of a flow.
const (
	Starting State = "starting" // connecting, or finding its position
	Standby  State = "standby"  // another node leads it
	Copying  State = "copying"  // connected to both ends, with or without work
	Retrying State = "retrying" // waiting after a fault, which LastError names
	Failed   State = "failed"   // stopped until it is reloaded or restarted
	Stopped  State = "stopped"  // finished, or shut down
)

// FlowStatus is one flow's state. A node that does not lead it reports its lag and rate as 0, with LagUnknown.
type FlowStatus struct {
	Name   string `json:"name"`
	Stream string `json:"stream"`
	Source string `json:"source"`
	Target string `json:"target"`
	State  State  `json:"state"`
	// Leader is the host that leads an elected flow, as far as this node knows.
	Leader string `json:"leader,omitempty"`

	// Copied, CopiedBytes, Skipped, Missed and DeadLetters count from the flow's start on this node.
	Copied      uint64 `json:"copied"`
	CopiedBytes uint64 `json:"copied_bytes"`
	Skipped     uint64 `json:"skipped"`
	Missed      uint64 `json:"missed"`
	DeadLetters uint64 `json:"dead_letters"`
	// Sequence is the last confirmed sequence, in a source that has them.
	Sequence uint64 `json:"sequence"`
	// Rate is messages copied a second, over the last few seconds.
	Rate        float64 `json:"rate"`
	LagMessages uint64  `json:"lag_messages"`
	LagSeconds  float64 `json:"lag_seconds"`
	// LagBytes is what the source retains for the flow, such as PostgreSQL's WAL.
	LagBytes uint64 `json:"lag_bytes,omitempty"`
	// LagUnknown says that the source cannot be asked now, or not by this node. The lag is then the last that was known, or 0.
	LagUnknown bool `json:"lag_unknown,omitempty"`
	// Senders is the size of a sampling flow's table, which a standby has too.
	Senders int `json:"senders,omitempty"`

	Replica bool `json:"replica,omitempty"`
	// ConsumersAt is when the source's consumers were as a replica's are now. It is zero until they have been followed.
	ConsumersAt time.Time `json:"consumers_at,omitzero"`
	// ConsumersAgeSeconds is the time since then, or else since this node began to run the flow.
	ConsumersAgeSeconds float64 `json:"consumers_age_seconds,omitempty"`

	// Differences words each limit, subject or feature in which the target stream has not followed its source, by the setting's name.
	Differences map[string]string `json:"differences,omitempty"`

	// Unready says why the flow needs attention: it cannot reach an end, or has
	// had work and made no progress for 15 s. It is empty for a ready flow.
	Unready       string    `json:"unready,omitempty"`
	LastError     string    `json:"last_error,omitempty"`
	LastErrorTime time.Time `json:"last_error_time,omitzero"`
	// Recovered says that the last error is over.
	Recovered bool `json:"recovered,omitempty"`
	// RetryInSeconds is how long the flow waits before it tries again what last failed. It is 0 during a try.
	RetryInSeconds float64 `json:"retry_in_seconds,omitempty"`
}

// HeldUp reports whether the flow has not moved since its last error.
func (f *FlowStatus) HeldUp() bool { return f.LastError != "" && !f.Recovered }

// Package config reads, defaults and validates the replicator's settings.
// It touches no network and creates nothing.
package config

import (
	"net"
	"time"
)

// Config is one site's configuration. A field is the key in its yaml tag, which
// docs/configuration.md describes, and its zero value stands for the default.
// In code, Name and a flow's Stream and two ends are all that it needs.
type Config struct {
	Name       string `yaml:"name"`
	Streams    []Flow `yaml:"streams"`
	StateStore string `yaml:"state_store"`
	// MaxBuffer bounds what all flows together have read and not yet had confirmed.
	MaxBuffer Bytes `yaml:"max_buffer"`

	// These are for the command. Package replicator opens no port and writes no log file.
	MonitorPort  int    `yaml:"monitor_port"`
	MonitorHost  string `yaml:"monitor_host"`
	Profiling    bool   `yaml:"profiling"`
	ControlToken string `yaml:"control_token"`
	LogFile      string `yaml:"logfile"`
	LogLevel     string `yaml:"loglevel"`

	// TLS and Choria are the defaults for every NATS connection.
	TLS        *TLS        `yaml:"tls"`
	Choria     *Choria     `yaml:"choria"`
	Election   Election    `yaml:"election"`
	Heartbeats *Heartbeats `yaml:"heartbeats"`
}

// Flow is one entry under streams.
type Flow struct {
	Name   string `yaml:"name"`
	Stream string `yaml:"stream"`
	// Exclude lists patterns of streams that a Stream with a wildcard passes over.
	Exclude []string `yaml:"exclude"`

	// Replica makes the target the same stream as the source: its sequences, removals, settings and consumers.
	Replica bool `yaml:"replica"`
	// FollowDeletes, if it is false, has a replica keep what its source removes. The default is true.
	FollowDeletes *bool `yaml:"follow_deletes"`

	FilterSubject string `yaml:"filter_subject"`
	// Partitions makes [Config.Validate] replace this flow with so many.
	Partitions int    `yaml:"partitions"`
	SourceURL  string `yaml:"source_url"`
	Ephemeral  bool   `yaml:"ephemeral"`

	// The first of these four that is set says where the flow's first start is.
	StartAtEnd    bool          `yaml:"start_at_end"`
	StartSequence uint64        `yaml:"start_sequence"`
	StartDelta    time.Duration `yaml:"start_delta"`
	StartTime     time.Time     `yaml:"start_time"`
	MaxAge        time.Duration `yaml:"max_age"`

	TargetURL           string        `yaml:"target_url"`
	TargetStream        string        `yaml:"target_stream"`
	TargetSubjectPrefix string        `yaml:"target_subject_prefix"`
	TargetSubjectRemove string        `yaml:"target_subject_remove"`
	TargetInitiated     bool          `yaml:"target_initiated"`
	NoTargetCreate      bool          `yaml:"no_target_create"`
	TargetReplicas      int           `yaml:"target_replicas"`
	TargetMaxAge        time.Duration `yaml:"target_max_age"`
	TargetMaxBytes      Bytes         `yaml:"target_max_bytes"`
	// TargetRetention is limits, interest or workqueue.
	TargetRetention string `yaml:"target_retention"`
	RollupAll       bool   `yaml:"rollup_all"`
	KeepMsgID       bool   `yaml:"keep_msg_id"`

	RateLimit RateLimit `yaml:"rate_limit"`
	// OnError is [Hold] or [SetAside].
	OnError    string      `yaml:"on_error"`
	DeadLetter *DeadLetter `yaml:"dead_letter"`

	// Sampling needs InspectDuration, and one of these three to name the sender.
	InspectField        string        `yaml:"inspect_field"`
	InspectHeader       string        `yaml:"inspect_header"`
	InspectSubjectToken int           `yaml:"inspect_subject_token"`
	InspectForceField   string        `yaml:"inspect_force_field"`
	InspectDuration     time.Duration `yaml:"inspect_duration"`
	WarnDuration        time.Duration `yaml:"warn_duration"`
	SizeTrigger         Bytes         `yaml:"size_trigger"`
	MaxSenders          int           `yaml:"max_senders"`
	Advisory            *Advisory     `yaml:"advisory"`

	// LeaderElectionName, if it is set, has one node of a fleet run the flow.
	LeaderElectionName string `yaml:"leader_election_name"`

	// The most specific block wins, whole. [Config.Validate] puts it in the fields of each end.
	TLS          *TLS    `yaml:"tls"`
	SourceTLS    *TLS    `yaml:"source_tls"`
	TargetTLS    *TLS    `yaml:"target_tls"`
	Choria       *Choria `yaml:"choria"`
	SourceChoria *Choria `yaml:"source_choria"`
	TargetChoria *Choria `yaml:"target_choria"`

	// SourceServer and TargetServer are embedded NATS servers, in place of a URL.
	SourceServer Server `yaml:"-"`
	TargetServer Server `yaml:"-"`
	// SourceSettings and TargetSettings choose a connector other than JetStream.
	// Loading fills them in from the URL's scheme.
	SourceSettings Settings `yaml:"-"`
	TargetSettings Settings `yaml:"-"`
}

// The values of on_error.
const (
	Hold     = "hold"
	SetAside = "dead_letter"
)

// Source says how to reach the flow's source.
func (f *Flow) Source() Endpoint {
	return Endpoint{URL: f.SourceURL, TLS: f.SourceTLS, Choria: f.SourceChoria, Server: f.SourceServer}
}

// Target says how to reach the flow's target.
func (f *Flow) Target() Endpoint {
	return Endpoint{URL: f.TargetURL, TLS: f.TargetTLS, Choria: f.TargetChoria, Server: f.TargetServer}
}

// KeepsDeleted reports whether the flow's replica keeps the messages that its source removes.
func (f *Flow) KeepsDeleted() bool { return f.FollowDeletes != nil && !*f.FollowDeletes }

// Samples reports whether the flow samples its senders.
func (f *Flow) Samples() bool { return f.InspectDuration > 0 }

// Endpoint is everything that it takes to connect to one end.
type Endpoint struct {
	URL    string
	TLS    *TLS
	Choria *Choria
	Server Server
}

// Server is a NATS server in this process, such as a *server.Server of
// nats-server. Servers are told apart with ==.
type Server interface {
	InProcessConn() (net.Conn, error)
}

// Bytes is a size.
type Bytes int64

// InsistsOn reports whether block, the TLS of one end, was stated for that end,
// and so is a mistake without TLS. The flow's own may be meant for the other end alone.
func (f *Flow) InsistsOn(block *TLS) bool {
	return block != nil && *block != (TLS{}) && (f.TLS == nil || *f.TLS != *block)
}

// TLS names certificate files. They are read again at each connection.
type TLS struct {
	CA   string `yaml:"ca"`
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
}

// Choria holds the credentials for a Choria broker.
type Choria struct {
	SeedFile   string `yaml:"seed_file"`
	JWTFile    string `yaml:"jwt_file"`
	Collective string `yaml:"collective"`
}

// Election overrides where and how leaders are elected.
type Election struct {
	Bucket string        `yaml:"bucket"`
	URL    string        `yaml:"url"`
	Lease  time.Duration `yaml:"lease"`
	// Server is an embedded NATS server, in place of URL.
	Server Server `yaml:"-"`
}

// Heartbeats are messages that a site publishes to show that it lives.
type Heartbeats struct {
	URL            string             `yaml:"url"`
	Interval       time.Duration      `yaml:"interval"`
	LeaderElection bool               `yaml:"leader_election"`
	Headers        map[string]string  `yaml:"headers"`
	TLS            *TLS               `yaml:"tls"`
	Choria         *Choria            `yaml:"choria"`
	Subjects       []HeartbeatSubject `yaml:"subjects"`
	// Server is an embedded NATS server, in place of URL.
	Server Server `yaml:"-"`
}

// Endpoint says where the heartbeats go.
func (h *Heartbeats) Endpoint() Endpoint {
	return Endpoint{URL: h.URL, TLS: h.TLS, Choria: h.Choria, Server: h.Server}
}

// HeartbeatSubject is one heartbeat. Its interval overrides the common one, and its headers add to them.
type HeartbeatSubject struct {
	Subject  string            `yaml:"subject"`
	Interval time.Duration     `yaml:"interval"`
	Headers  map[string]string `yaml:"headers"`
}

// Advisory says where to publish that a sender is new, quiet, back or gone.
type Advisory struct {
	// Subject may hold %s for the event and %v for the sender.
	Subject  string `yaml:"subject"`
	Reliable bool   `yaml:"reliable"`
}

// RateLimit caps a flow, per second. Zero is no cap.
type RateLimit struct {
	Messages float64 `yaml:"messages"`
	Bytes    Bytes   `yaml:"bytes"`
}

// DeadLetter says where refused messages are set aside: one of the two.
type DeadLetter struct {
	File    string `yaml:"file"`
	Subject string `yaml:"subject"`
}

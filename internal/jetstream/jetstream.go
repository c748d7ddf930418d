// Package jetstream reads and writes NATS JetStream streams.
//
// From one stream to another, the target holds each selected message once and in source order,
// through kills, cut links, leader changes, frozen processes and other writers.
// docs/protocol.md explains how, and docs/guarantees.md lists every limit.
//
// This package is the connector: it opens both ends, and joins the parts below it to NATS.
// A [Source] and a [Target] open a reader and a writer for each attempt. Those meet only
// through [connector.StreamReader].
//
//   - provenance says what a copy looks like, whether it fits, and whose it is.
//   - resume decides where a flow goes on, from facts that it reads through streamlog.
//   - ingest is the write protocol, and driver carries it out.
//   - durable saves the checkpoint, and queue has the rules for acknowledging.
//   - plan says what a target is created with, and how it follows its source.
//   - loop stops a bare copy from going round, and sweep removes what a bucket's source has purged.
//   - sim runs resume, ingest, driver and queue against a model of a stream.
package jetstream

import (
	"time"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/buffer"
	"github.com/streamreplicator/sr/internal/jetstream/plan"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

var (
	_ connector.Source       = (*Source)(nil)
	_ connector.Lagger       = (*Source)(nil)
	_ connector.Checker      = (*Source)(nil)
	_ connector.StreamReader = (*reader)(nil)
	_ connector.Backlogger   = (*reader)(nil)
	_ connector.Recaller     = (*reader)(nil)
	_ connector.Target       = (*Target)(nil)
	_ connector.Checker      = (*Target)(nil)
	_ connector.Leaver       = (*Target)(nil)
	_ connector.Writer       = (*writer)(nil)
	_ connector.Resumer      = (*writer)(nil)
	_ connector.Sizer        = (*writer)(nil)
	_ connector.Screener     = (*writer)(nil)
	_ connector.Finisher     = (*writer)(nil)
)

// Options are what a JetStream end is given besides its [connector.Env].
type Options struct {
	Conns *natsconn.Pool
	// Buffer bounds how far a source reads ahead.
	Buffer *buffer.Share
	// Observer is never nil.
	Observer Observer

	// DecodeHeaders says that something reads messages' headers by name.
	DecodeHeaders bool
	// Transient leaves no consumer behind: the position is the target's alone.
	Transient bool
	// Spare takes nothing off a work queue, and reads it by message get.
	Spare bool
	// Selective says that the pipeline may drop messages that the source gives it.
	Selective bool
	// Remapped says that a mapping function may give any subject.
	Remapped bool

	// Survey is shared by the checks of one configuration. It may be nil.
	Survey *Survey
	// BatchesLinger is how long allow_batched stays on without need; 0 for a minute.
	BatchesLinger time.Duration
}

// Observer hears what happens at a JetStream end.
type Observer interface {
	// Missed counts messages that retention removed before they were copied.
	Missed(n uint64)
	ConsumerRecreated()
	AckFailed()
	MetadataUnparsable()
	// Rewound says that what was copied will be copied again, to a target that lost it.
	Rewound()
	// ReplayFrom is the source time from which messages that are already
	// copied are wanted again, as [connector.Replayed]; zero for none.
	ReplayFrom() time.Time
	// Differs gives, every few seconds, all the settings in which the target has not followed its source.
	Differs(drift []plan.Difference)
}

// Unobserved is the [Observer] of an end that is not copied from.
type Unobserved struct{}

func (Unobserved) Missed(uint64)             {}
func (Unobserved) ConsumerRecreated()        {}
func (Unobserved) AckFailed()                {}
func (Unobserved) MetadataUnparsable()       {}
func (Unobserved) Differs([]plan.Difference) {}
func (Unobserved) Rewound()                  {}
func (Unobserved) ReplayFrom() time.Time     { return time.Time{} }

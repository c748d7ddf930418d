package connector

import "context"

// Recency says whether a change that was read long ago, such as a dead letter's, may still be written.
type Recency uint8

const (
	// Unknown means that the source cannot tell.
	Unknown Recency = iota
	// Newest means that no later change has replaced or deleted it.
	Newest
	// Superseded means that one has.
	Superseded
)

// Reviewer is a [Source] that can compare changes which it once gave with what it holds now.
type Reviewer interface {
	// Review gives the recency of each message. It needs no open reader, and changes nothing.
	Review(ctx context.Context, msgs []*Message) ([]Recency, error)
}

// Documenter is [TargetSettings] whose target lets a message replace an earlier one.
type Documenter interface {
	Documents(from Origin) Documents
}

// Documents describes which messages of an origin replace each other at a target.
type Documents struct {
	// Name is equal for those that do. It is "" for a message that replaces none.
	Name func(*Message) string
	// Rekeyed says that the settings put a key of their own in place of the source's.
	Rekeyed bool
	// Versioned says that the target itself keeps a document with a higher [Message.Version].
	Versioned bool
}

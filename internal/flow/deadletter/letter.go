// Package deadletter sets aside messages that a target will never accept, and reads them back.
//
// A letter is durable before [Sink.Put] returns, and holds every byte of its
// message. After a crash one may be stored twice; [Each] gives it once.
package deadletter

import (
	"bytes"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/header"
)

// FormatVersion is the version of the letters that this program writes and reads.
const FormatVersion = 1

// Letter is a refused message, with where it came from and why it was refused.
type Letter struct {
	Version int
	// ID is the same each time that this message is refused.
	ID string
	// Time is when it was set aside.
	Time               time.Time
	Site, Flow, Stream string
	Cause              string

	// Identity, Events and ManyCollections are the source's [connector.Origin].
	Identity                string
	Events, ManyCollections bool

	Position   connector.Position
	SourceTime time.Time
	// Subject is as mapped for the target.
	Subject         string
	Key, Collection string
	Op              connector.Op
	Route           *connector.Route
	Header          connector.Header
	// RawHeader is the header block as the source stored it, if Header cannot give that again.
	RawHeader []byte
	Body      []byte
	// ChangeID, KeyVersion, Part and Parts let a replay carry the id and
	// version that the first attempt did.
	ChangeID    string
	KeyVersion  uint64
	Part, Parts uint16
}

// NewLetter describes m, which the target refused. It shares m's headers and body.
func NewLetter(site string, flow *config.Flow, origin connector.Origin, m *connector.Message, cause error) Letter {
	letter := Letter{
		Version: FormatVersion, ID: origin.ID(m), Time: time.Now().UTC(),
		Site: site, Flow: flow.Name, Stream: flow.Stream, Cause: cause.Error(),
		Identity: origin.Identity, Events: origin.Events, ManyCollections: origin.ManyCollections,
		Position: m.Position, SourceTime: m.Time.UTC(),
		Subject: m.Subject, Key: m.Key, Collection: m.Collection, Op: m.Op, Route: m.Route, Header: m.Header, Body: m.Data,
		ChangeID: m.ID, KeyVersion: m.Version, Part: m.Part, Parts: m.Parts,
	}
	if m.RawHeader != nil {
		letter.Header = header.Decode(m.RawHeader)
		if !bytes.Equal(header.Encode(letter.Header), m.RawHeader) {
			letter.RawHeader = m.RawHeader
		}
	}
	return letter
}

// Message returns the message as it was given to the target.
func (l Letter) Message() connector.Message {
	return connector.Message{
		Position: l.Position, Time: l.SourceTime,
		Subject: l.Subject, Key: l.Key, Collection: l.Collection, Op: l.Op, Route: l.Route, Header: l.Header, RawHeader: l.RawHeader, Data: l.Body,
		ID: l.ChangeID, Version: l.KeyVersion, Part: l.Part, Parts: l.Parts,
	}
}

// Origin returns as much of the source as a target needs to name the message as it did before.
func (l Letter) Origin() connector.Origin {
	return connector.Origin{Identity: l.Identity, Events: l.Events, ManyCollections: l.ManyCollections}
}

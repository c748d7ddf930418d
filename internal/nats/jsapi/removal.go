package jsapi

import (
	"context"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// Remove deletes the stream, if there is one.
func (s Stream) Remove(ctx context.Context) error {
	_, err := call[struct{}](ctx, s.Conn, "STREAM.DELETE."+s.Name, nil)
	if Is(err, StreamNotFound) {
		return nil
	}
	return err
}

// RemoveMessage deletes the message at seq, if there is one. With erase, the server overwrites it first.
func (s Stream) RemoveMessage(ctx context.Context, seq uint64, erase bool) error {
	_, err := call[struct{}](ctx, s.Conn, "STREAM.MSG.DELETE."+s.Name, struct {
		Seq     uint64 `json:"seq"`
		NoErase bool   `json:"no_erase"`
	}{seq, !erase})
	// A message that is gone has a code of its own only at times. Otherwise it shares one with every failure.
	isGone := err != nil && slices.ContainsFunc([]string{"no message found", "message not found"}, func(text string) bool {
		return strings.Contains(err.Error(), text)
	})
	if isGone || Is(err, sequenceNotFound) {
		return nil
	}
	return err
}

// PurgeBelow removes the messages that match filter and come before seq, and says how many there were.
// With the filter "", a seq beyond the stream's end also becomes its next sequence.
func (s Stream) PurgeBelow(ctx context.Context, filter string, seq uint64) (uint64, error) {
	if seq <= 1 { // servers take these to mean everything
		return 0, nil
	}
	reply, err := call[struct{ Purged uint64 }](ctx, s.Conn, "STREAM.PURGE."+s.Name, struct {
		Filter string `json:"filter,omitempty"`
		Below  uint64 `json:"seq"`
	}{filter, seq})
	if err != nil {
		return 0, err
	}
	return reply.Purged, nil
}

// Deleted asks for the stream's state, with every sequence that is missing between its first message and its last sequence.
func (s Stream) Deleted(ctx context.Context) (*jetstream.StreamInfo, error) {
	return call[jetstream.StreamInfo](ctx, s.Conn, "STREAM.INFO."+s.Name, map[string]bool{"deleted_details": true})
}

package jsapi

import (
	"context"
	"errors"
	"maps"

	"github.com/nats-io/nats.go/jetstream"
)

// Info asks for the stream's configuration and state.
func (s Stream) Info(ctx context.Context) (*jetstream.StreamInfo, error) {
	return call[jetstream.StreamInfo](ctx, s.Conn, "STREAM.INFO."+s.Name, nil)
}

// SizeLimit is the most that a message's headers and body may take together in the stream that info describes.
func (s Stream) SizeLimit(info *jetstream.StreamInfo) int {
	limit := int(s.Conn.MaxPayload())
	if info.Config.MaxMsgSize > 0 {
		limit = min(limit, int(info.Config.MaxMsgSize))
	}
	return limit
}

// Subjects counts the messages on each subject that matches filter, over as many pages as that takes.
func (s Stream) Subjects(ctx context.Context, filter string) (map[string]uint64, error) {
	all := map[string]uint64{}
	for offset := 0; ; {
		page, err := call[struct {
			Total int
			State struct{ Subjects map[string]uint64 }
		}](ctx, s.Conn, "STREAM.INFO."+s.Name, struct {
			Filter string `json:"subjects_filter"`
			Offset int    `json:"offset"`
		}{filter, offset})
		if err != nil {
			return nil, err
		}
		maps.Copy(all, page.State.Subjects)
		offset += len(page.State.Subjects)
		if offset >= page.Total || len(page.State.Subjects) == 0 {
			return all, nil
		}
	}
}

// Create makes the stream.
func (s Stream) Create(ctx context.Context, cfg jetstream.StreamConfig) (*jetstream.StreamInfo, error) {
	return call[jetstream.StreamInfo](ctx, s.Conn, "STREAM.CREATE."+s.Name, cfg)
}

// Rehearse gives the error with which [Stream.Create] would fail, as far as a server looks before it reads the subjects.
// That covers its limit on the duplicate window and, outside a cluster, its storage.
// It creates nothing, since it asks for subjects that no server takes.
func (s Stream) Rehearse(ctx context.Context, cfg jetstream.StreamConfig) error {
	cfg.Subjects = []string{"only..checking", "only..checking"}
	_, err := s.Create(ctx, cfg)
	if reply, ok := errors.AsType[*Error](err); ok && (reply.Description == "invalid subject" || reply.Description == "duplicate subjects detected") {
		return nil
	}
	return err
}

// Purge removes the messages on subject, up to and including sequence last.
func (s Stream) Purge(ctx context.Context, subject string, last uint64) error {
	_, err := s.PurgeBelow(ctx, subject, last+1)
	return err
}

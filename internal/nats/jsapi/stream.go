package jsapi

import (
	"context"
	"encoding/json"
	"maps"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/natsconn"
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
		if offset += len(page.State.Subjects); offset >= page.Total || len(page.State.Subjects) == 0 {
			return all, nil
		}
	}
}

// Create makes the stream.
func (s Stream) Create(ctx context.Context, cfg jetstream.StreamConfig) (*jetstream.StreamInfo, error) {
	return call[jetstream.StreamInfo](ctx, s.Conn, "STREAM.CREATE."+s.Name, cfg)
}

// Purge removes the messages on subject, up to and including sequence last.
func (s Stream) Purge(ctx context.Context, subject string, last uint64) error {
	_, err := call[struct{}](ctx, s.Conn, "STREAM.PURGE."+s.Name, struct {
		Filter string `json:"filter"`
		Below  uint64 `json:"seq"`
	}{subject, last + 1})
	return err
}

// AllowBatches turns allow_batched on.
func (s Stream) AllowBatches(ctx context.Context) (*jetstream.StreamInfo, error) {
	return s.update(ctx, "allow_batched", json.RawMessage("true"))
}

// SetSubjects changes what the stream listens on.
func (s Stream) SetSubjects(ctx context.Context, subjects []string) (*jetstream.StreamInfo, error) {
	value, err := json.Marshal(subjects)
	if err != nil {
		return nil, err
	}
	return s.update(ctx, "subjects", value)
}

// update changes one field. The rest goes back as the server gave it, so that
// fields which nats.go does not know survive.
func (s Stream) update(ctx context.Context, field string, value json.RawMessage) (*jetstream.StreamInfo, error) {
	info, err := call[struct{ Config map[string]json.RawMessage }](ctx, s.Conn, "STREAM.INFO."+s.Name, nil)
	if err != nil {
		return nil, err
	}
	info.Config[field] = value
	return call[jetstream.StreamInfo](ctx, s.Conn, "STREAM.UPDATE."+s.Name, info.Config)
}

// Account gives the account's limits, and how much of them it uses.
func Account(ctx context.Context, conn *natsconn.Conn) (*jetstream.AccountInfo, error) {
	return call[jetstream.AccountInfo](ctx, conn, "INFO", nil)
}

package jsapi

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// bySubject asks for a page of the streams whose subjects overlap a pattern.
type bySubject struct {
	Subject string `json:"subject"`
	Offset  int    `json:"offset"`
}

// StreamFor describes the stream that captures a subject. It gives nil if there is none.
func StreamFor(ctx context.Context, conn *natsconn.Conn, subject string) (*jetstream.StreamInfo, error) {
	page, err := call[struct{ Streams []*jetstream.StreamInfo }](ctx, conn, "STREAM.LIST", bySubject{Subject: subject})
	if err != nil || len(page.Streams) == 0 {
		return nil, err
	}
	return page.Streams[0], nil
}

// StreamNames names the streams whose subjects overlap a pattern. The names come
// from the cluster's own records, so a stream that is down is among them.
func StreamNames(ctx context.Context, conn *natsconn.Conn, pattern string) ([]string, error) {
	var all []string
	for {
		page, err := call[struct {
			Total   int
			Streams []string
		}](ctx, conn, "STREAM.NAMES", bySubject{Subject: pattern, Offset: len(all)})
		if err != nil {
			return nil, err
		}
		all = append(all, page.Streams...)
		if len(all) >= page.Total || len(page.Streams) == 0 {
			return all, nil
		}
	}
}

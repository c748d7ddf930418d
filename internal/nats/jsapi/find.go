package jsapi

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/natsconn"
)

// UnlistedError names streams that exist, and that the server could not describe.
type UnlistedError struct{ Names []string }

func (e *UnlistedError) Error() string {
	return "these streams are offline or have no leader: " + strings.Join(e.Names, ", ")
}

// pageRequest asks for a page of the streams whose subjects overlap a pattern; "" selects all.
type pageRequest struct {
	Subject string `json:"subject,omitempty"`
	Offset  int    `json:"offset"`
}

type streamPage struct {
	Total   int
	Streams []*jetstream.StreamInfo
	Missing []string
	Offline map[string]string
}

// unlisted names the page's streams that it does not describe.
// A cluster both describes a stream and calls it missing if all its servers are down.
func (p *streamPage) unlisted() []string {
	names := slices.AppendSeq(slices.Clone(p.Missing), maps.Keys(p.Offline))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		return slices.ContainsFunc(p.Streams, func(info *jetstream.StreamInfo) bool { return info.Config.Name == name })
	})
}

// Streams lists the account's streams. With an [*UnlistedError], it still gives all the others.
func Streams(ctx context.Context, conn *natsconn.Conn) ([]*jetstream.StreamInfo, error) {
	return listStreams(ctx, conn, "")
}

// StreamFor describes the stream that captures a subject. It gives nil if there is none.
func StreamFor(ctx context.Context, conn *natsconn.Conn, subject string) (*jetstream.StreamInfo, error) {
	streams, err := listStreams(ctx, conn, subject)
	if len(streams) == 0 {
		return nil, err
	}
	return streams[0], nil
}

func listStreams(ctx context.Context, conn *natsconn.Conn, pattern string) ([]*jetstream.StreamInfo, error) {
	type entry struct {
		info     *jetstream.StreamInfo
		unlisted string
	}
	entries, err := allPages(func(offset int) (entries []entry, total int, err error) {
		page, err := call[streamPage](ctx, conn, "STREAM.LIST", pageRequest{Subject: pattern, Offset: offset})
		if err != nil {
			return nil, 0, err
		}
		for _, info := range page.Streams {
			entries = append(entries, entry{info: info})
		}
		for _, name := range page.unlisted() {
			entries = append(entries, entry{unlisted: name})
		}
		return entries, page.Total, nil
	})

	var streams []*jetstream.StreamInfo
	var unlisted []string
	for _, e := range entries {
		if e.info != nil {
			streams = append(streams, e.info)
		} else {
			unlisted = append(unlisted, e.unlisted)
		}
	}
	if len(unlisted) > 0 {
		return streams, &UnlistedError{Names: unlisted}
	}
	return streams, err
}

// StreamNames names the streams whose subjects overlap a pattern. The names come
// from the cluster's own records, so a stream that is down is among them.
func StreamNames(ctx context.Context, conn *natsconn.Conn, pattern string) ([]string, error) {
	return allPages(func(offset int) ([]string, int, error) {
		page, err := call[struct {
			Total   int
			Streams []string
		}](ctx, conn, "STREAM.NAMES", pageRequest{Subject: pattern, Offset: offset})
		if err != nil {
			return nil, 0, err
		}
		return page.Streams, page.Total, nil
	})
}

// allPages joins the pages of a list of streams.
func allPages[T any](fetch func(offset int) (page []T, total int, err error)) ([]T, error) {
	var all []T
	for earlierTotal := 0; ; {
		page, total, err := fetch(len(all))
		switch {
		case err != nil:
			return nil, err
		case total < earlierTotal:
			// A deletion may have moved a stream to a page that has been read, so start again.
			all, earlierTotal = nil, 0
		case len(all)+len(page) >= total:
			return append(all, page...), nil
		case len(page) == 0:
			return nil, fmt.Errorf("the server listed only %d of %d streams", len(all), total)
		default:
			all, earlierTotal = append(all, page...), total
		}
	}
}

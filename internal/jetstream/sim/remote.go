package sim

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
)

var errNoLeader = errors.New("the stream has no leader")

// remoteLog is a [connector.Log] at the far end of a connection.
type remoteLog struct {
	tasks  *tasks
	conn   *connection
	stream *stream
}

func (l remoteLog) open(ctx context.Context) (connector.Stream, error) {
	info, err := l.Describe(ctx)
	if err != nil {
		return connector.Stream{}, err
	}
	const maxPayload = 1 << 20
	id := provenance.StreamID(info.Config.Name, info.Created)
	return connector.Stream{Log: l, ID: id, Info: info, SizeLimit: cmp.Or(int(info.Config.MaxMsgSize), maxPayload)}, nil
}

// read gives what look finds at the moment when the request arrives.
func read[T any](l remoteLog, look func() T) (none T, err error) {
	var found T
	answered := false
	err = l.tasks.call(l.conn, func() {
		answered = l.stream.hasLeader()
		if answered {
			found = look()
		}
		if l.stream != l.tasks.source {
			l.tasks.letOthersWrite()
		}
	})
	if err != nil || !answered {
		return none, cmp.Or(err, errNoLeader)
	}
	return found, nil
}

func (l remoteLog) Describe(context.Context) (*js.StreamInfo, error) { return read(l, l.stream.info) }

func (l remoteLog) Get(_ context.Context, seq uint64) (*connector.Message, error) {
	return read(l, func() *connector.Message { return l.stream.get(seq) })
}

func (l remoteLog) Last(_ context.Context, filter string) (*connector.Message, error) {
	return read(l, func() *connector.Message { return l.stream.last(filter) })
}

func (l remoteLog) Next(_ context.Context, filter string, seq uint64) (*connector.Message, error) {
	return read(l, func() *connector.Message { return l.stream.next(filter, seq) })
}

func (l remoteLog) SeqAt(_ context.Context, info *js.StreamInfo, t time.Time) (uint64, error) {
	return read(l, func() uint64 {
		i := slices.IndexFunc(l.stream.msgs, func(m *connector.Message) bool { return m != nil && !m.Time.Before(t) })
		if i < 0 {
			return info.State.LastSeq + 1
		}
		return uint64(i) + 1
	})
}

func (l remoteLog) Scan(_ context.Context, r connector.Range, last uint64, visit func(*connector.Message) error) error {
	msgs, err := read(l, func() []*connector.Message { return l.stream.between(r.Filter, r.From, last) })
	for _, m := range msgs {
		if err := visit(m); err != nil {
			return err
		}
	}
	return err
}

func (l remoteLog) Subjects(ctx context.Context, filter string, visit func(string)) error {
	return l.Scan(ctx, connector.Range{Filter: filter}, l.stream.lastSeq(), func(m *connector.Message) error {
		visit(m.Subject)
		return nil
	})
}

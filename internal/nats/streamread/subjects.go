package streamread

import (
	"context"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// subjectsPage is how many subjects the server lists at once. It gathers and sorts all of them for each page.
	subjectsPage = 100_000
	// sortedPerRead is about how many subjects it sorts in the time that it takes to deliver one message.
	sortedPerRead = 3
)

// Subjects calls visit, once or more, for each subject of a stream that matches filter.
// It can miss one whose messages come and go meanwhile.
func Subjects(ctx context.Context, stream jsapi.Stream, filter string, visit func(subject string)) error {
	info, err := stream.Info(ctx)
	if err != nil {
		return err
	}
	if info.Config.Retention == jetstream.LimitsPolicy && readingIsQuicker(&info.State) {
		return readSubjects(ctx, stream, filter, info.State.LastSeq, visit)
	}
	listed, err := stream.Subjects(ctx, filter)
	for subject := range listed {
		visit(subject)
	}
	return err
}

func readSubjects(ctx context.Context, stream jsapi.Stream, filter string, last uint64, visit func(string)) error {
	return Scan(ctx, stream, jetstream.LimitsPolicy, connector.Range{Filter: filter, HeadersOnly: true}, last, func(m *connector.Message) error {
		visit(m.Subject)
		return nil
	})
}

// readingIsQuicker weighs reading every message against a list, whose time grows with the square of the subjects.
func readingIsQuicker(state *jetstream.StreamState) bool {
	return state.NumSubjects/subjectsPage*state.NumSubjects > sortedPerRead*state.Msgs
}

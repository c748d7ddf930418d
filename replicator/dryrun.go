package replicator

import (
	"context"
	"log/slog"

	"github.com/streamreplicator/sr/connector"
)

var (
	_ connector.Target   = (*dryTarget)(nil)
	_ connector.Writer   = (*dryWriter)(nil)
	_ connector.Resumer  = (*dryWriter)(nil)
	_ connector.Screener = (*dryWriter)(nil)
)

// dryTarget logs what would be written. It opens the real target only if that
// can say where the flow stands without changing anything.
type dryTarget struct {
	real connector.Target // may be nil
	log  *slog.Logger
}

func (t dryTarget) Open(ctx context.Context, from connector.Reader, results connector.Results) (connector.Writer, error) {
	w := &dryWriter{log: t.log, results: results}
	if t.real == nil {
		return w, nil
	}
	var err error
	w.real, err = t.real.Open(ctx, from, results)
	if err != nil {
		return nil, err
	}
	return w, nil
}

type dryWriter struct {
	real    connector.Writer
	log     *slog.Logger
	results connector.Results
}

func (w *dryWriter) Resume(ctx context.Context) error {
	if resumer, ok := w.real.(connector.Resumer); ok {
		return resumer.Resume(ctx)
	}
	return nil
}

func (w *dryWriter) Skips(ctx context.Context, m *connector.Message) (bool, error) {
	if screener, ok := w.real.(connector.Screener); ok {
		return screener.Skips(ctx, m)
	}
	return false, nil
}

func (w *dryWriter) Write(msgs []*connector.Message) {
	for _, m := range msgs {
		what := "would copy"
		if m.Op == connector.Delete {
			what = "would copy the deletion"
		}
		w.log.Info(what, "sequence", m.Position.Seq, "key", m.Key, "subject", m.Subject, "bytes", len(m.Data))
	}
	w.results.Stored(msgs...)
}

func (w *dryWriter) Close(ctx context.Context) error {
	if w.real == nil {
		return nil
	}
	return w.real.Close(ctx)
}

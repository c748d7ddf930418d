// Package demo shows the replicator at work between two servers of its own.
// They listen on loopback only, and nothing is left on disk afterwards.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/replicator"
)

const (
	ordersStream = "ORDERS"
	// keep bounds the disk that a demo with no end takes.
	keep = 10 * time.Minute
)

// Options say how long the demo lasts and where it is shown.
type Options struct {
	// For is how long to publish before comparing the streams. Zero goes on until the context ends, and compares nothing.
	For time.Duration
	Out io.Writer
	// Terminal redraws the progress in place.
	Terminal bool
	Logger   *slog.Logger
}

type demo struct {
	Options
	source, target *site
	replicator     *replicator.Replicator
}

// Run shows the demo. With [Options.For], it returns nil only if the two streams match at the end.
func Run(ctx context.Context, opts Options) (err error) {
	d := &demo{Options: opts}
	// Setting up takes a moment, and an interrupt during it is no failure.
	setup := context.WithoutCancel(ctx)
	if d.source, err = startSite(setup, "source"); err != nil {
		return err
	}
	defer d.source.stop()
	if d.target, err = startSite(setup, "target"); err != nil {
		return err
	}
	defer d.target.stop()
	if err := d.prepareFlows(setup); err != nil {
		return err
	}

	// The replicator outlives the traffic, so that it can catch up.
	copying, stopCopying := context.WithCancel(setup)
	ended := make(chan error, 1)
	go func() { ended <- d.replicator.Run(copying) }()
	defer func() {
		stopCopying()
		err = errors.Join(err, <-ended)
	}()

	d.introduce()
	if err := d.play(ctx); err != nil || d.For == 0 {
		return err
	}
	count, err := compare(setup, d.source, d.target, ordersStream)
	if err != nil {
		return err
	}
	fmt.Fprintf(d.Out, "The streams match: %s messages, once each and in order.\n", humanize.Comma(int64(count)))
	return nil
}

// prepareFlows creates the source streams. The replicator creates their targets.
func (d *demo) prepareFlows(ctx context.Context) error {
	orders := jetstream.StreamConfig{Name: ordersStream, Subjects: []string{"orders.>"}}
	if d.For == 0 {
		orders.MaxAge = keep
	}
	_, err := d.source.js.CreateStream(ctx, orders)
	if err != nil {
		return fmt.Errorf("creating stream %s: %w", ordersStream, err)
	}

	if _, err := d.source.js.CreateStream(ctx, jetstream.StreamConfig{Name: reportsStream, Subjects: []string{"reports.>"}, MaxAge: keep}); err != nil {
		return fmt.Errorf("creating stream %s: %w", reportsStream, err)
	}

	cfg := &config.Config{Name: "DEMO", Streams: []config.Flow{
		{Stream: ordersStream, SourceURL: d.source.url(), TargetURL: d.target.url()},
		d.samplingFlow(),
	}}
	if err := cfg.Validate(); err != nil {
		return err
	}
	d.replicator, err = replicator.New(cfg, replicator.Options{Logger: d.Logger})
	return err
}

func (d *demo) introduce() {
	fmt.Fprintf(d.Out, `Copying stream %s between two NATS servers:

  source  %s
  target  %s

Watch a message of your own go across, with any NATS client:

  nats --server %[3]s sub orders.mine
  nats --server %[2]s pub orders.mine hello

`, ordersStream, d.source.url(), d.target.url())
	fmt.Fprintf(d.Out, "Stream %s is sampled: %d nodes report every %v, and each is copied once in %v. Soon one goes silent.\n\n",
		reportsStream, nodes, reportInterval, sampleInterval)
	if d.For == 0 {
		fmt.Fprint(d.Out, "Ctrl-C stops it.\n\n")
	}
}

// play publishes and shows progress until the time is up or ctx ends.
func (d *demo) play(ctx context.Context) error {
	if d.For > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.For)
		defer cancel()
	}
	advisories := make(chan *nats.Msg, 100)
	listening, err := d.source.conn.ChanSubscribe("advice.>", advisories)
	if err != nil {
		return err
	}
	defer listening.Unsubscribe() //nolint:errcheck // fails only if it has ended already
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return publishOrders(ctx, d.source) })
	group.Go(func() error { return publishReports(ctx, d.source) })
	d.showProgress(ctx, advisories)
	return group.Wait()
}

func (d *demo) showProgress(ctx context.Context, advisories <-chan *nats.Msg) {
	interval, format := time.Second, "%s\n"
	if d.Terminal {
		interval, format = 100*time.Millisecond, "\r%s\x1b[K"
		defer fmt.Fprintln(d.Out)
	}
	for tick := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case msg := <-advisories:
			if news := describeAdvisory(msg.Data); news != "" {
				fmt.Fprintf(d.Out, format, news)
				if d.Terminal {
					fmt.Fprintln(d.Out)
				}
			}
		case <-tick:
			flows := d.replicator.Status().Flows
			fmt.Fprintf(d.Out, format, progress(flows[0])+"; "+samplingProgress(flows[1]))
		}
	}
}

func progress(flow replicator.FlowStatus) string {
	return fmt.Sprintf("%s %s: copied %s (%s), %s a second", flow.Stream, flow.State,
		humanize.Comma(int64(flow.Copied)), humanize.IBytes(flow.CopiedBytes), humanize.Comma(int64(flow.Rate)))
}

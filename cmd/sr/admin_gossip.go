package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/idtrack"
)

// gossipWatch is sr admin gossip.
type gossipWatch struct {
	adminConnection
	json bool
}

func addAdminGossip(c *cli) {
	var g gossipWatch
	cmd := c.admin.Command("gossip", "Prints the senders that sampling flows announce to other nodes, until it is stopped")
	cmd.Flag("json", "Print a JSON object on each line").BoolVar(&g.json)
	g.addFlags(cmd)
	c.handle(cmd, func(ctx context.Context) error { return g.run(ctx, os.Stdout, c.terminalLogger(slog.LevelWarn)) })
}

func (g *gossipWatch) run(ctx context.Context, out io.Writer, log *slog.Logger) error {
	sites, err := g.connect(ctx, log)
	if err != nil {
		return err
	}
	defer closeAll(sites)
	messages := make(chan *nats.Msg, nats.DefaultMaxChanLen)
	for _, site := range sites {
		if _, err := site.ChanSubscribe(idtrack.GossipPrefix+">", messages); err != nil {
			return err
		}
		// A refused subscription would otherwise look like a quiet fleet.
		if err := site.Flush(); err != nil {
			return err
		} else if err := site.LastError(); errors.Is(err, nats.ErrPermissionViolation) {
			return err
		}
	}
	for {
		select {
		case msg := <-messages:
			e, err := idtrack.ParseEntry(msg.Data)
			if err != nil {
				log.Warn("passed over a message that is not an entry", "subject", msg.Subject, "error", err)
			} else if _, err := fmt.Fprintln(out, g.line(strings.TrimPrefix(msg.Subject, idtrack.GossipPrefix), e)); err != nil {
				return err
			}
		case <-ctx.Done():
			return nil
		}
	}
}

func (g *gossipWatch) line(flow string, e idtrack.Entry) string {
	if g.json {
		return string(addField(e.AppendJSON(nil), "flow", flow))
	}
	copied := "never"
	if e.Copied != 0 {
		copied = time.Since(e.Copied.Time()).Round(time.Millisecond).String()
	}
	return fmt.Sprintf("[%s] size: %d advised: %t copied: %s %s", printable(flow), e.Size, e.Advised, copied, printable(e.Name))
}

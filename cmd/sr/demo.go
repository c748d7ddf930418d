package main

import (
	"context"
	"log/slog"
	"os"

	"golang.org/x/term"

	"github.com/streamreplicator/sr/internal/command/demo"
)

func addDemo(c *cli) {
	cmd := c.app.Command("demo", "Starts two servers on loopback, and copies live traffic between them")
	length := durationFlag(cmd.Flag("for", "Stop after this long, and compare the two streams").PlaceHolder("DURATION"))

	c.handle(cmd, func(ctx context.Context) error {
		return demo.Run(ctx, demo.Options{
			For:      *length,
			Out:      os.Stdout,
			Terminal: term.IsTerminal(int(os.Stdout.Fd())),
			Logger:   c.terminalLogger(slog.LevelWarn),
		})
	})
}

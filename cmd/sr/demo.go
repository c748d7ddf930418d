package main

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"golang.org/x/term"

	"github.com/streamreplicator/sr/internal/demo"
)

func addDemo(c *cli) {
	cmd := c.app.Command("demo", "Starts two servers on loopback, and copies live traffic between them")
	length := cmd.Flag("for", "Stop after this long, and compare the two streams").PlaceHolder("DURATION").Duration()

	c.handle(cmd, func(ctx context.Context) error {
		if *length < 0 {
			return errors.New("--for must not be negative")
		}
		return demo.Run(ctx, demo.Options{
			For:      *length,
			Out:      os.Stdout,
			Terminal: term.IsTerminal(int(os.Stdout.Fd())),
			Logger:   c.terminalLogger(slog.LevelWarn),
		})
	})
}

package main

import (
	"fmt"
	"log/slog"
	"os"

	"github.com/streamreplicator/sr/config"
)

// terminalLogger writes text to standard error, from level up unless --debug asks for all.
func (c *cli) terminalLogger(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, c.logOptions(level)))
}

// configuredLogger follows logfile and loglevel. The file is not buffered, and stays open until the process ends.
func (c *cli) configuredLogger(cfg *config.Config) (*slog.Logger, error) {
	var level slog.Level
	if cfg.LogLevel != "" {
		if err := level.UnmarshalText([]byte(cfg.LogLevel)); err != nil {
			return nil, fmt.Errorf("loglevel: %w", err)
		}
	}
	if cfg.LogFile == "" {
		return c.terminalLogger(level), nil
	}
	file, err := os.OpenFile(cfg.LogFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o640)
	if err != nil {
		return nil, fmt.Errorf("logfile: %w", err)
	}
	return slog.New(slog.NewJSONHandler(file, c.logOptions(level))), nil
}

func (c *cli) logOptions(level slog.Level) *slog.HandlerOptions {
	if c.debug {
		level = slog.LevelDebug
	}
	return &slog.HandlerOptions{Level: level}
}

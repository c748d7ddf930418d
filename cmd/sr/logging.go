package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"

	"github.com/streamreplicator/sr/config"
)

// terminalLogger writes text to standard error, from level up unless --debug asks for all.
func (c *cli) terminalLogger(level slog.Leveler) *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, c.logOptions(level)))
}

func (c *cli) logOptions(level slog.Leveler) *slog.HandlerOptions {
	if c.debug {
		level = slog.LevelDebug
	}
	return &slog.HandlerOptions{Level: level}
}

// configuredLog follows logfile and loglevel, also when they are reloaded.
type configuredLog struct {
	*slog.Logger
	level slog.LevelVar
	file  *logFile // nil on the terminal
}

func (c *cli) openLog(cfg *config.Config) (*configuredLog, error) {
	l := &configuredLog{}
	if cfg.LogFile == "" {
		l.Logger = c.terminalLogger(&l.level)
	} else {
		l.file = &logFile{}
		l.Logger = slog.New(slog.NewJSONHandler(l.file, c.logOptions(&l.level)))
	}
	return l, l.apply(cfg)
}

func (l *configuredLog) apply(cfg *config.Config) error {
	var level slog.Level
	if cfg.LogLevel != "" {
		if err := level.UnmarshalText([]byte(cfg.LogLevel)); err != nil {
			return fmt.Errorf("loglevel: %w", err)
		}
	}
	l.level.Set(level)
	if (l.file == nil) != (cfg.LogFile == "") {
		return errors.New("logfile: changing between a file and the terminal takes a restart")
	}
	return l.open(cfg.LogFile)
}

// open continues the log in the file that is now at path. On an error the old file stays in use.
func (l *configuredLog) open(path string) error {
	if l.file == nil {
		return nil
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o640)
	if err != nil {
		return fmt.Errorf("logfile: %w", err)
	}
	if old := l.file.swap(file); old != nil {
		old.Close()
	}
	return nil
}

// reopen lets go of a file that has been rotated.
func (l *configuredLog) reopen() error {
	if l.file == nil {
		return nil
	}
	return l.open(l.file.path())
}

// logFile is not buffered, and stays open until the process ends.
type logFile struct {
	mu   sync.Mutex
	file *os.File
}

func (f *logFile) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.followRotation()
	return f.file.Write(line)
}

// followRotation goes over to a file that has taken this one's name. So rotation
// needs no SIGHUP, which would also apply any unfinished edit of the configuration.
func (f *logFile) followRotation() {
	named, err := os.Stat(f.file.Name())
	if err != nil {
		return
	}
	if open, err := f.file.Stat(); err != nil || os.SameFile(open, named) {
		return
	}
	if successor, err := os.OpenFile(f.file.Name(), os.O_APPEND|os.O_WRONLY, 0); err == nil {
		f.file.Close()
		f.file = successor
	}
}

func (f *logFile) path() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.file.Name()
}

func (f *logFile) swap(file *os.File) (old *os.File) {
	f.mu.Lock()
	defer f.mu.Unlock()
	old, f.file = f.file, file
	return old
}

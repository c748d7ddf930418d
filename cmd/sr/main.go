// Command sr copies NATS JetStream streams between independent clusters, in
// order and exactly once. This package holds only flags, wiring and printing,
// with a file for each command.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/choria-io/fisk"
)

// version is set by the linker, with -X main.version=...
var version string

// commands lists what adds each command, in the order of the help text.
func commands() []func(*cli) {
	return []func(*cli){
		addReplicate,
		addStatus,
		addCheck,
		addCopy,
		addVerify,
		addCutover,
		addDemote,
		addMigrate,
		addDemo,
		addDropSlot,
		addAdminState,
		addAdminAdvisories,
		addAdminGossip,
		addDeadLetters,
	}
}

// cli is what the commands share.
type cli struct {
	app   *fisk.Application
	admin *fisk.CmdClause
	debug bool
	// stderr takes the errors, which may quote an argument.
	stderr io.Writer

	chosen func(context.Context) error
}

func main() {
	tuneCollector()
	// A second signal changes nothing: timeout(1) and some supervisors send each one twice.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	c := newCLI()
	c.app.MustParseWithUsage(os.Args[1:])
	err := c.chosen(ctx)
	stop()
	os.Exit(c.report(err))
}

func newCLI() *cli {
	c := &cli{app: fisk.New("sr", "Replicates NATS JetStream streams between independent clusters"), stderr: hideLogins(os.Stderr, os.Args[1:])}
	c.app.Version(buildVersion()).UsageWriter(os.Stdout).ErrorWriter(c.stderr)
	c.app.HelpFlag.Short('h')
	c.app.Flag("debug", "Log at the debug level").UnNegatableBoolVar(&c.debug)
	c.admin = c.app.Command("admin", "Commands for dead letters, sampling, advisories and PostgreSQL slots")
	for _, add := range commands() {
		add(c)
	}
	return c
}

// handle makes run the body of cmd. Its context ends at SIGINT or SIGTERM. An
// error is printed and gives exit status 1, unless it comes from [exitWith].
func (c *cli) handle(cmd *fisk.CmdClause, run func(context.Context) error) {
	cmd.Action(func(*fisk.ParseContext) error {
		c.chosen = run
		return nil
	})
}

// exitError chooses the exit status.
type exitError struct {
	status int
	cause  error
}

// exitWith ends the process with status. The cause is nil if the command has already said why.
func exitWith(status int, cause error) error { return &exitError{status, cause} }

func (e *exitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.status, e.cause) }
func (e *exitError) Unwrap() error { return e.cause }

// report prints a command's error, and returns the exit status.
func (c *cli) report(err error) int {
	if err == nil {
		return 0
	}
	status := 1
	if exit, ok := errors.AsType[*exitError](err); ok {
		status, err = exit.status, exit.cause
	}
	if err != nil {
		fmt.Fprintln(c.stderr, "sr:", err)
	}
	return status
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" && info.Main.Version != "" {
		return info.Main.Version
	}
	return "development"
}

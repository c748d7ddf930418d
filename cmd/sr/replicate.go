package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/command/monitor"
	"github.com/streamreplicator/sr/replicator"
)

// stopLimit keeps the promise to exit within five seconds of a signal. The replicator gives up sooner.
const stopLimit = 4600 * time.Millisecond

func addReplicate(c *cli) {
	cmd := c.app.Command("replicate", "Runs the flows of a configuration until it is stopped").Default()
	path := configFlag(cmd)
	dryRun := cmd.Flag("dry-run", "Read the sources and log what would be copied, but change nothing").UnNegatableBool()

	c.handle(cmd, func(ctx context.Context) error {
		// First of all and for good, since either signal would otherwise end the process.
		hangups, quits := notify(syscall.SIGHUP), notify(syscall.SIGQUIT)
		ctx, shutdown := context.WithCancel(ctx)
		defer shutdown()

		n, err := c.startNode(*path, *dryRun, shutdown)
		if err != nil {
			return err
		}
		defer n.monitor.Close()
		go func() {
			for range hangups {
				_ = n.reload() // it has logged the error
			}
		}()
		go func() {
			for range quits {
				dumpProfiles(n.log.Logger)
			}
		}()
		return runUntilStopped(ctx, n.log.Logger, n.replicator.Run)
	})
}

func notify(which os.Signal) <-chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, which)
	return signals
}

// node is everything in this process that follows the configuration file.
type node struct {
	path       string
	log        *configuredLog
	replicator *replicator.Replicator
	monitor    *monitor.Monitor

	reloading sync.Mutex
	// reloadFault is why the last reload was refused, or applied only in part.
	reloadFault atomic.Pointer[error]
}

// startNode returns a node whose monitor is listening, and whose replicator has yet to run.
func (c *cli) startNode(path string, dryRun bool, shutdown func()) (*node, error) {
	cfg, err := config.Load(path, connectors()...)
	if err != nil {
		return nil, err
	}
	n := &node{path: path}
	reloadFailed := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name:        "choria_stream_replicator_config_reload_failed",
		Help:        "1 while the last reload was refused, or could not be applied in full.",
		ConstLabels: prometheus.Labels{"replicator": cfg.Name},
	}, func() float64 {
		if n.reloadFault.Load() != nil {
			return 1
		}
		return 0
	})
	n.log, err = c.openLog(cfg)
	if err != nil {
		return nil, err
	}
	log, metrics := n.log.Logger, prometheus.NewRegistry()
	n.replicator, err = replicator.New(cfg, replicator.Options{Logger: log, Metrics: metrics, DryRun: dryRun, Notices: n.notices})
	if err != nil {
		return nil, err
	}
	metrics.MustRegister(reloadFailed, collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewBuildInfoCollector())
	n.monitor = monitor.New(monitor.Options{
		Status: n.replicator.Status, Fleet: n.replicator.Fleet, Metrics: metrics, Reload: n.reload, Shutdown: shutdown, Logger: log,
	})
	if err := n.monitor.Apply(cfg); err != nil {
		if !dryRun {
			return nil, err
		}
		// The node that really runs this file may be beside it.
		log.Warn("the dry run goes on without a monitor", "error", err)
	}
	log.Info("started", "version", buildVersion(), "site", cfg.Name, "config", path, "flows", len(cfg.Streams))
	return n, nil
}

// reload reads the file again, and logs the outcome.
func (n *node) reload() error {
	n.reloading.Lock()
	defer n.reloading.Unlock()
	if err := n.applyFile(); err != nil {
		n.reloadFault.Store(&err)
		n.log.Error("could not reload the configuration", "config", n.path, "error", err)
		return err
	}
	n.reloadFault.Store(nil)
	n.log.Info("reloaded the configuration", "config", n.path)
	return nil
}

func (n *node) notices() []string {
	if err := n.reloadFault.Load(); err != nil {
		return []string{"the last reload failed: " + (*err).Error()}
	}
	return nil
}

func (n *node) applyFile() error {
	cfg, err := config.Load(n.path, connectors()...)
	if err == nil {
		err = n.replicator.Reload(cfg)
	}
	if err != nil {
		// The signal may have come from logrotate.
		return errors.Join(fmt.Errorf("the file is ignored, and nothing has changed: %w", err), n.log.reopen())
	}
	err = n.log.apply(cfg)
	if err != nil {
		err = errors.Join(err, n.log.reopen())
	}
	err = errors.Join(err, n.monitor.Apply(cfg))
	if err != nil {
		return fmt.Errorf("the file is applied except for %w", err)
	}
	return nil
}

// runUntilStopped calls run, and waits for it no longer than stopLimit after ctx has ended.
func runUntilStopped(ctx context.Context, log *slog.Logger, run func(context.Context) error) error {
	done := make(chan error, 1)
	go func() { done <- run(ctx) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}

	log.Info("stopping")
	select {
	case err := <-done:
		return err
	case <-time.After(stopLimit):
		log.Warn("gave up waiting for the flows; the next start finds out where they stand")
		return nil
	}
}

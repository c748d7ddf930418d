package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/choria-io/fisk"
	"github.com/nats-io/jsm.go/natscontext"
	"github.com/nats-io/nats.go"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/nats/natsurl"
)

// adminConnection is the flags that tell an admin command where to connect.
type adminConnection struct {
	server, config, context string
	choria                  config.Choria
}

func (a *adminConnection) addFlags(cmd *fisk.CmdClause) {
	cmd.Flag("server", "The URL of the NATS server, written like source_url").Short('s').PlaceHolder("URL").StringVar(&a.server)
	cmd.Flag("config", "Connect to the sources in this configuration file").PlaceHolder("FILE").StringVar(&a.config)
	cmd.Flag("context", "The NATS context, if not the selected one").PlaceHolder("NAME").StringVar(&a.context)
	cmd.Flag("choria-seed", "The seed file for a Choria broker").PlaceHolder("FILE").ExistingFileVar(&a.choria.SeedFile)
	cmd.Flag("choria-token", "The JWT file for a Choria broker").PlaceHolder("FILE").ExistingFileVar(&a.choria.JWTFile)
	cmd.Flag("choria-collective", "The Choria collective").Default("choria").StringVar(&a.choria.Collective)
}

// connect returns connections that last, or the reason why one cannot be made now. Close them with [closeAll].
func (a *adminConnection) connect(ctx context.Context, log *slog.Logger) ([]*natsconn.Reconnecting, error) {
	given := slices.DeleteFunc([]string{a.server, a.config, a.context}, func(flag string) bool { return flag == "" })
	switch {
	case len(given) > 1:
		return nil, errors.New("give only one of --server, --config and --context")
	case (a.choria.SeedFile == "") != (a.choria.JWTFile == ""):
		return nil, errors.New("--choria-seed and --choria-token go together")
	case a.server != "":
		return a.connectTo(ctx, log, config.Endpoint{URL: a.server})
	case a.config != "":
		sources, err := samplingSources(a.config)
		if err != nil {
			return nil, err
		}
		return a.connectTo(ctx, log, sources...)
	case a.context == "" && natscontext.SelectedContext() == "":
		return nil, errors.New("say where to connect with --server, --config or --context, or select a NATS context")
	}
	return a.connectByContext(ctx, log)
}

// samplingSources returns where a configuration's flows gossip and advise. If none samples, it returns every source.
func samplingSources(path string) ([]config.Endpoint, error) {
	cfg, err := config.Load(path, connectors()...)
	if err != nil {
		return nil, err
	}
	anySamples := slices.ContainsFunc(cfg.Streams, func(flow config.Flow) bool { return flow.Samples() })
	var sources []config.Endpoint
	for _, flow := range cfg.Streams {
		source := flow.Source()
		if flow.SourceSettings != nil {
			source = cfg.ElectionEndpoint(&flow)
			if flow.LeaderElectionName == "" {
				continue
			}
		}
		if flow.Samples() == anySamples && !slices.ContainsFunc(sources, func(other config.Endpoint) bool { return other.URL == source.URL }) {
			sources = append(sources, source)
		}
	}
	if len(sources) == 0 {
		return nil, fmt.Errorf("%s has no flow that samples over NATS", path)
	}
	return sources, nil
}

func (a *adminConnection) connectTo(ctx context.Context, log *slog.Logger, endpoints ...config.Endpoint) ([]*natsconn.Reconnecting, error) {
	var sites []*natsconn.Reconnecting
	for _, endpoint := range endpoints {
		if a.choria.JWTFile != "" {
			endpoint.Choria = &a.choria
		}
		site, err := connectLasting(ctx, endpoint, log)
		if err != nil {
			closeAll(sites)
			return nil, err
		}
		sites = append(sites, site)
	}
	return sites, nil
}

func connectLasting(ctx context.Context, endpoint config.Endpoint, log *slog.Logger) (*natsconn.Reconnecting, error) {
	// A lasting connection would keep trying, where a mistyped address or password should end the command.
	trial := natsconn.NewPool("sr admin", nil)
	_, err := trial.Get(ctx, endpoint)
	trial.Close()
	if err != nil {
		return nil, err
	}
	conn, err := natsconn.Lasting(ctx, endpoint, "sr admin", log)
	if err != nil {
		return nil, err
	}
	for !conn.IsConnected() {
		if err := backoff.Sleep(ctx, 10*time.Millisecond); err != nil {
			conn.Close()
			return nil, err
		}
	}
	return natsconn.Adopt(conn), nil
}

func (a *adminConnection) connectByContext(ctx context.Context, log *slog.Logger) ([]*natsconn.Reconnecting, error) {
	saved, err := natscontext.New(a.context, true)
	if err != nil {
		return nil, fmt.Errorf("NATS context: %w", err)
	}
	site, err := a.connectSaved(ctx, saved, log)
	if err != nil {
		return nil, err
	}
	switch {
	case saved.JSDomain() != "":
		site = site.Via("$JS." + saved.JSDomain() + ".API.")
	case saved.JSAPIPrefix() != "":
		site = site.Via(strings.TrimSuffix(saved.JSAPIPrefix(), ".") + ".")
	}
	return []*natsconn.Reconnecting{site}, nil
}

func (a *adminConnection) connectSaved(ctx context.Context, saved *natscontext.Context, log *slog.Logger) (*natsconn.Reconnecting, error) {
	if a.choria.JWTFile != "" {
		tls := &config.TLS{CA: saved.CA(), Cert: saved.Certificate(), Key: saved.Key()}
		return connectLasting(ctx, config.Endpoint{URL: saved.ServerURL(), TLS: tls, Choria: &a.choria}, log)
	}
	conn, err := saved.Connect(nats.Name("sr admin"), nats.MaxReconnects(-1))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", natsurl.Redact(saved.ServerURL()), err)
	}
	return natsconn.Adopt(conn), nil
}

func closeAll(sites []*natsconn.Reconnecting) {
	for _, site := range sites {
		site.Close()
	}
}

// printable quotes text that could forge a line or command the terminal. Anyone who can publish chooses a sender's name.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) || r == '\uFFFD' }) {
		return strconv.Quote(text)
	}
	return text
}

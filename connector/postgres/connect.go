package postgres

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
)

const (
	connectLimit = 10 * time.Second
	// queryLimit bounds a round of looking things up in the catalog.
	queryLimit = 30 * time.Second
	// partingLimit bounds what is done for the server's sake as a connection closes.
	partingLimit = 2 * time.Second
	readBuffer   = 256 << 10
	// messageLimit is the largest that the server can send. Another kind of server's reply may read as a larger one.
	messageLimit = 1 << 30
)

// parseURL reads the certificate files, so it is called for each connection.
func parseURL(raw string, files *config.TLS) (*pgx.ConnConfig, error) {
	raw = strings.TrimSpace(raw)
	option := func(name, value string) {
		if value == "" || strings.Contains(raw, name+"=") {
			return
		}
		separator := "?"
		if strings.Contains(raw, "?") {
			separator = "&"
		}
		raw += separator + name + "=" + strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
	}
	if files != nil && *files != (config.TLS{}) {
		option("sslmode", "verify-full")
		option("sslrootcert", files.CA)
		option("sslcert", files.Cert)
		option("sslkey", files.Key)
	}

	cfg, err := pgx.ParseConfig(raw)
	if err != nil {
		// The library's text quotes the URL, and cannot find the password in a broken one.
		if file, ok := errors.AsType[*fs.PathError](err); ok {
			return nil, fmt.Errorf("names a file that cannot be read: %w", file)
		}
		return nil, errors.New("is not a valid PostgreSQL URL; check its port, sslmode and certificate files, " +
			"and percent-encode any of @ : / ? # % and space in the password")
	}
	cfg.ConnectTimeout = cmp.Or(cfg.ConnectTimeout, connectLimit)
	cfg.MaxProtocolMessageBodyLen = messageLimit
	delete(cfg.RuntimeParams, "replication")
	cfg.RuntimeParams["application_name"] = cmp.Or(cfg.RuntimeParams["application_name"], "sr")
	// Values are the server's text for them, which must not depend on a role's or a database's defaults.
	maps.Copy(cfg.RuntimeParams, map[string]string{
		"client_encoding": "UTF8", "datestyle": "ISO", "intervalstyle": "postgres", "timezone": "UTC",
		"extra_float_digits": "3", "bytea_output": "hex", "standard_conforming_strings": "on",
		// Compiling a query of the catalog takes far longer than running it.
		"jit": "off",
	})
	return cfg, nil
}

func (s *source) config() (*pgx.ConnConfig, error) {
	cfg, err := parseURL(s.env.Flow.SourceURL, s.env.Flow.SourceTLS)
	if err != nil {
		return nil, fmt.Errorf("source_url %w", err)
	}
	return cfg, nil
}

// connect opens an ordinary connection.
func (s *source) connect(ctx context.Context) (catalog, error) {
	cfg, err := s.config()
	if err != nil {
		return catalog{}, err
	}
	conn, err := pgx.ConnectConfig(ctx, cfg)
	return catalog{conn}, classify(err)
}

// connectForRows opens an ordinary connection for looking up rows.
func (s *source) connectForRows(ctx context.Context) (catalog, error) {
	db, err := s.connect(ctx)
	if err != nil {
		return catalog{}, err
	}
	if err := readWithoutLimits(ctx, db.PgConn()); err != nil {
		db.close()
		return catalog{}, err
	}
	return db, nil
}

// The timeouts are set by a query, since a server refuses a connection that names one which it does not have.
const withoutLimits = `
set row_security = off; set default_transaction_isolation = 'read committed';
select set_config(name, '0', false) from pg_settings
where name in ('statement_timeout', 'lock_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout', 'idle_session_timeout')`

// readWithoutLimits lets a query last as long as the target makes it, and fail rather than leave out rows that a policy hides.
func readWithoutLimits(ctx context.Context, conn *pgconn.PgConn) error {
	if err := conn.Exec(ctx, withoutLimits).Close(); err != nil {
		return fmt.Errorf("lift the session's timeouts: %w", classify(err))
	}
	return nil
}

// walConn is a replication connection, which takes simple queries too.
type walConn struct {
	*pgconn.PgConn
	socket *bufio.Reader
}

func (s *source) connectForReplication(ctx context.Context) (*walConn, error) {
	cfg, err := s.config()
	if err != nil {
		return nil, err
	}
	cfg.RuntimeParams["replication"] = "database"
	conn := &walConn{}
	cfg.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		conn.socket = bufio.NewReaderSize(r, readBuffer)
		return pgproto3.NewFrontend(conn.socket, w)
	}
	if conn.PgConn, err = pgconn.ConnectConfig(ctx, &cfg.Config); err != nil {
		return nil, fmt.Errorf("connect for replication: %w", classify(err))
	}
	if err := readWithoutLimits(ctx, conn.PgConn); err != nil {
		hangUp(conn.PgConn)
		return nil, err
	}
	return conn, nil
}

// drained reports whether the next receive has to go to the socket.
func (c *walConn) drained() bool {
	return c.socket.Buffered() == 0 && c.Frontend().ReadBufferLen() == 0
}

// hangUp closes conn, and waits for the library's own goroutines.
func hangUp(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), partingLimit)
	defer cancel()
	_ = conn.Close(ctx) // the server copes with any way of leaving
	select {
	case <-conn.CleanupDone():
	case <-ctx.Done():
	}
}

// classify wraps the error of the connector package that err amounts to.
func classify(err error) error {
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case !refused || strings.HasPrefix(refusal.Code, "57P") || strings.HasPrefix(refusal.Code, "08"):
		return fmt.Errorf("PostgreSQL is %w: %w", connector.ErrUnreachable, err)
	case strings.HasPrefix(refusal.Code, "28"):
		return fmt.Errorf("%w: %w", connector.ErrLogin, err)
	case refusal.Code == "55006": // object in use
		return fmt.Errorf("%w: %w", connector.ErrRival, err)
	}
	return err
}

func quoteName(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

func quoteText(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

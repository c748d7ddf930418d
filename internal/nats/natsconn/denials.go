package natsconn

import (
	"errors"
	"strings"

	"github.com/nats-io/nats.go"
)

// Denials tells of permission violations on a connection from [Lasting]. A
// server does not answer what it forbids, but tells the connection.
type Denials struct {
	conn *nats.Conn
	last error
}

// WatchDenials disregards the violations so far.
func WatchDenials(conn *nats.Conn) *Denials { return &Denials{conn, conn.LastError()} }

// Next returns the connection's last error, once, if that is a violation on a subject that holds the given text.
func (d *Denials) Next(text string) error {
	err := d.conn.LastError()
	if !errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, d.last) || !strings.Contains(err.Error(), text) {
		return nil
	}
	d.last = err
	return err
}

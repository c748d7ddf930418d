package natsconn

import (
	"cmp"
	"strconv"
	"sync"
)

// SubscribeRaw calls receive for each message on subject, until unsubscribe has returned.
// It is called by the goroutine that reads the socket, so it must not block or use the connection.
func (c *Conn) SubscribeRaw(subject string, receive func(*Delivery)) (unsubscribe func(), err error) {
	if c.socket == nil {
		return c.subscribeReencoded(subject, receive)
	}
	id := c.socket.tap.add(receive)
	if err := c.write([]byte("SUB " + subject + " " + id + "\r\n")); err != nil {
		return nil, err
	}
	return func() {
		c.socket.tap.remove(id)
		_ = c.write([]byte("UNSUB " + id + "\r\n")) // fails only on a lost connection
	}, nil
}

// SubscribeOptional is [Conn.SubscribeRaw] for messages that the caller can do without. Each refusal
// is a line in the server's log, so it does not ask again for a subject that was refused on this connection.
func (c *Conn) SubscribeOptional(subject string, receive func(*Delivery)) (unsubscribe func(), err error) {
	if c.Refused(subject) {
		return func() {}, nil
	}
	return c.SubscribeRaw(subject, receive)
}

// Refused reports whether the server has refused a subscription to subject on this connection.
func (c *Conn) Refused(subject string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refused[subject]
}

func (c *Conn) write(frames []byte) error {
	if _, err := c.socket.Write(frames); err != nil {
		c.Abort(err)
		return cmp.Or(c.Err(), err)
	}
	return nil
}

// Frames gathers publishes, with their headers as bytes, to be sent in one write.
// The caller keeps to the server's limits, and gives only subjects without white space.
type Frames struct {
	conn *Conn
	// buffer is nil while there is nothing to send, so that an idle flow holds no memory.
	buffer *[]byte
}

// Frames returns an empty set of publishes, for one goroutine.
func (c *Conn) Frames() *Frames { return &Frames{conn: c} }

// Publish adds a message, whose body may come in several parts. Its reply subject and its header may be empty.
func (f *Frames) Publish(subject string, reply, header []byte, body ...[]byte) {
	if f.buffer == nil {
		f.buffer = f.conn.spareFrames.get()
	}
	b := *f.buffer
	if len(header) > 0 {
		b = append(b, 'H')
	}
	b = append(b, "PUB "...)
	b = append(append(b, f.conn.api.route(subject)...), ' ')
	if len(reply) > 0 {
		b = append(append(b, reply...), ' ')
	}
	if len(header) > 0 {
		b = append(strconv.AppendInt(b, int64(len(header)), 10), ' ')
	}
	size := len(header)
	for _, part := range body {
		size += len(part)
	}
	b = strconv.AppendInt(b, int64(size), 10)
	b = append(b, "\r\n"...)
	b = append(b, header...)
	for _, part := range body {
		b = append(b, part...)
	}
	*f.buffer = append(b, "\r\n"...)
}

// Send writes what has been gathered, and waits while the link has no room for it.
func (f *Frames) Send() error {
	if f.buffer == nil {
		return nil
	}
	err := f.conn.write(*f.buffer)
	f.conn.spareFrames.put(f.buffer)
	f.buffer = nil
	return err
}

// Sent is the subject under which a message is sent, which is longer where the URL has a prefix.
func (c *Conn) Sent(subject string) string { return c.api.route(subject) }

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) get() *[]byte {
	if buffer, ok := p.pool.Get().(*[]byte); ok {
		return buffer
	}
	return new([]byte)
}

func (p *bufferPool) put(buffer *[]byte) {
	*buffer = (*buffer)[:0]
	p.pool.Put(buffer)
}

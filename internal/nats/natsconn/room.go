package natsconn

// maxExtraAsks stays far below the 10,000 requests that a server queues, and then drops.
const maxExtraAsks = 2048

// RoomToAsk shares out, among a connection's users, how many requests beyond their usual few may be on their way.
// It does not wait, and may grant none.
func (c *Conn) RoomToAsk(wanted int) (granted int, release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	granted = min(wanted, maxExtraAsks-c.extraAsks)
	c.extraAsks += granted
	return granted, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.extraAsks -= granted
	}
}

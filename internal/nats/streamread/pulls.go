package streamread

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// Asking follows the rate and the round trip: more would only fill memory, and a
	// slow link must deliver it all before the server's write deadline. Until there
	// is a rate, it is taken to be firstRate bytes a second.
	firstRate = 64 << 20
	minAhead  = 2 << 20
	// maxQueued may be asked for beyond what the link holds. At 64 MiB the server drops the connection as slow.
	maxQueued = 40 << 20
	rateSpan  = 250 * time.Millisecond
	slack     = 10 * time.Millisecond
	// minCost caps the number of messages that a pull's bytes can bring, unless they are known to be smaller.
	minCost = 256
	minStep = 16 << 10
	// headersOnWire is about the part of its size in memory that a message without its body takes on the wire.
	headersOnWire = 1.0 / 6
)

// pulls accounts for a feed's open requests, in bytes as the server counts them.
type pulls struct {
	bytes int    // asked for, and neither delivered nor given back
	sent  uint64 // requests so far
	need  int    // a size of request that the largest message seen will fit

	wire, cost  float64 // a recent message's size on the wire, and in memory
	headersOnly bool
	roundTrip   time.Duration
	since       time.Time
	recent      int     // bytes that have arrived since then
	rate        float64 // bytes a second, before that
}

func (p *pulls) arrived(wire, cost int) {
	p.bytes = max(p.bytes-wire, 0)
	p.recent += wire
	p.need = max(p.need, wire)
	weight := 1.0 / 64
	if p.wire == 0 {
		weight = 1
	}
	p.wire += (float64(wire) - p.wire) * weight
	p.cost += (float64(cost) - p.cost) * weight
}

// ended takes back what a request left unused. tooSmall is the request's size,
// if it ended because the next message did not fit.
func (p *pulls) ended(unused, tooSmall int) {
	p.bytes = max(p.bytes-unused, 0)
	if tooSmall > 1 && unused >= tooSmall {
		p.need = max(p.need, 2*tooSmall)
	}
}

// batchFor is how many messages a request for so many bytes may bring.
func (p *pulls) batchFor(bytes int) int {
	return int(float64(bytes)/min(cmp.Or(p.wire, minCost), minCost)) + 1
}

// perMiB is about how many messages make a MiB.
func (p *pulls) perMiB() int { return 1<<20/max(int(p.cost), 1) + 1 }

// want turns room in memory, of which the feed holds some, into bytes to have on request.
func (p *pulls) want(room, held int, now time.Time) int {
	span := max(rateSpan, p.roundTrip)
	if p.since.IsZero() && p.recent > 0 { // the first rate is taken from the first arrival
		p.since = now
	}
	if elapsed := now.Sub(p.since); elapsed > span && p.recent > 0 {
		p.rate, p.since, p.recent = max(float64(p.recent)/elapsed.Seconds(), p.rate/2), now, 0
	}
	rate := max(p.rate, float64(p.recent)/span.Seconds())
	onWire := 1.0
	if p.wire > 0 {
		onWire = min(p.wire/p.cost, 1)
	} else if p.headersOnly {
		onWire = headersOnWire
	}
	transit := (p.roundTrip + slack).Seconds()
	useful := minAhead + rate*transit + min(1.5*rate*transit, maxQueued)
	if p.rate == 0 { // a part of the room only, since flows that start together share a connection
		useful = max(useful, min(minAhead+2.5*firstRate*transit, float64(room)/2, maxQueued))
	}
	return int(min(float64(room)*onWire, useful) - float64(held)*onWire)
}

// enoughFor cuts want down to what so many messages should take, with some to spare.
// A consumer has no end, and what it sends past a short scan's can be far more than the scan.
func (p *pulls) enoughFor(count uint64, want int) int {
	if p.wire == 0 && !p.headersOnly { // they may be of any size
		return want
	}
	return int(min(float64(want), 1.25*float64(count)*cmp.Or(p.wire, minCost)+2*minStep))
}

// Refill asks for more messages, if there is room for them.
func (f *Feed) Refill() {
	var request []byte
	f.mu.Lock()
	bytes := f.shortfall()
	if bytes > 0 {
		request = f.request(bytes)
	}
	f.mu.Unlock()
	f.send(request, bytes)
}

// shortfall is how many bytes to ask for now, or 0.
func (f *Feed) shortfall() int {
	if f.err != nil {
		return 0
	}
	p := &f.pulls
	room, least := f.opts.Ahead(f.waiting > 0)
	want := p.want(room, f.held, time.Now())
	if until := f.opts.until; until > 0 {
		want = p.enoughFor(until-min(f.seq, until), want)
	}
	// Small steps keep the link full. An idle feed has one request, and so one heartbeat.
	step := max((want+f.held)/8, minStep)
	if f.waiting == 0 {
		step = max(step, want/2)
	}
	switch missing := want - p.bytes; {
	case missing >= max(step, 2*p.need):
		return missing
	case p.bytes == 0 && f.count == 0 && least:
		return max(missing, 2*p.need, step)
	}
	return 0
}

// request words a pull of so many bytes, and counts it as open.
func (f *Feed) request(bytes int) []byte {
	// A frozen process takes a shared consumer's messages until its requests expire.
	expires := 2 * max(f.opts.Heartbeat, defaultHeartbeat)
	if f.ephemeral {
		expires = time.Minute
	}
	batch := f.pulls.batchFor(bytes)
	if f.maxBatch > 0 {
		batch = min(batch, f.maxBatch)
	}
	f.pulls.bytes += bytes
	f.pulls.sent++
	return fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d,"idle_heartbeat":%d}`, batch, bytes, expires, f.opts.Heartbeat)
}

// send sends a request, unless that is nil. It may wait for the link, so f.mu must not be held: deliveries need it.
// The size is in the reply subject, to tell a message that did not fit what was left from one that fits no such request.
func (f *Feed) send(request []byte, bytes int) {
	if request == nil {
		return
	}
	if err := f.stream.Conn.PublishRequest(nextSubject(f.stream, f.consumer), f.inbox+"."+strconv.Itoa(bytes), request); err != nil {
		f.Fail(err)
	}
}

// Touch keeps a pull consumer that nobody reads from expiring. It takes no message.
func Touch(stream jsapi.Stream, consumer string) error {
	return stream.Conn.PublishRequest(nextSubject(stream, consumer), stream.Conn.Inbox(), []byte(`{"batch":1,"max_bytes":1,"expires":1000000}`))
}

func nextSubject(stream jsapi.Stream, consumer string) string {
	return "$JS.API.CONSUMER.MSG.NEXT." + stream.Name + "." + consumer
}

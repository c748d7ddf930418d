package changes

import (
	"bufio"
	"io"
	"time"
)

const (
	// gatherAfter is how much of a reply shows that it is a backlog, and not a lone change.
	gatherAfter = 64 << 10
	// A read that takes this long to give this little has found the socket empty.
	emptyWait, emptyBytes = 40 * time.Microsecond, 8 << 10
	// A pause lasts for gatherFor, unless more than a socket is sure to hold would come in that time.
	gatherFor, gatherBytes = 10 * time.Millisecond, 64 << 10
)

// inBursts reads a long reply in bursts. A server trickles out a few rows at a
// time, and passing each few on by itself costs several times as much, here and
// at the target. It pauses only when it is ahead of the server, so it slows nothing.
func inBursts(reply io.Reader) io.Reader {
	return bufio.NewReaderSize(&gatherer{reply: reply, began: time.Now()}, gatherAfter)
}

type gatherer struct {
	reply io.Reader
	began time.Time
	total int
}

func (g *gatherer) Read(p []byte) (int, error) {
	asked := time.Now()
	n, err := g.reply.Read(p)
	g.total += n
	if err == nil && g.total > gatherAfter && n < emptyBytes && time.Since(asked) > emptyWait {
		time.Sleep(min(gatherFor, time.Since(g.began)/time.Duration(g.total/gatherBytes)))
	}
	return n, err
}

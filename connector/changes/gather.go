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
	gatherFor             = 10 * time.Millisecond
)

// inBursts reads a long reply in bursts. A server trickles out a few rows at a
// time, and passing each few on by itself costs several times as much, here and
// at the target. It pauses only when it is ahead of the server, so it slows nothing.
func inBursts(reply io.Reader) io.Reader {
	return bufio.NewReaderSize(&gatherer{reply: reply}, gatherAfter)
}

type gatherer struct {
	reply io.Reader
	total int
}

func (g *gatherer) Read(p []byte) (int, error) {
	began := time.Now()
	n, err := g.reply.Read(p)
	if g.total += n; err == nil && g.total > gatherAfter && n < emptyBytes && time.Since(began) > emptyWait {
		time.Sleep(gatherFor)
	}
	return n, err
}

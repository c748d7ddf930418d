package e2e

import (
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// oddBlock is a header block without its closing empty line, and the same with a change that a parser would hide.
type oddBlock struct{ lines, altered string }

func oddBlocks() map[string]oddBlock {
	return map[string]oddBlock{
		"a line with no colon": {"NATS/1.0\r\nColor: red\r\nno colon\r\nSize: 9\r\n", "NATS/1.0\r\n"},
		"the order of lines":   {"NATS/1.0\r\nZ: 1\r\nB: 2\r\nY: 3\r\nA: 4\r\nX: 5\r\nC: 6\r\n", "NATS/1.0\r\nB: 2\r\nZ: 1\r\nY: 3\r\nA: 4\r\nX: 5\r\nC: 6\r\n"},
		"a name that repeats":  {"NATS/1.0\r\nA: 1\r\nB: 2\r\nA: 3\r\na: 4\r\n", "NATS/1.0\r\nA: 1\r\nA: 3\r\nB: 2\r\na: 4\r\n"},
		"spaces around values": {"NATS/1.0\r\nA:   1  \r\nB:2\r\nC:\t3\t\r\nD:\r\n", "NATS/1.0\r\nA: 1\r\nB: 2\r\nC: 3\r\nD: \r\n"},
		"a name with a space":  {"NATS/1.0\r\nTwo Words: 1\r\n", "NATS/1.0\r\nTwo%20Words: 1\r\n"},
		"a status":             {"NATS/1.0 404 No Messages\r\nA: 1\r\n", "NATS/1.0\r\nA: 1\r\nStatus: 404\r\nDescription: No Messages\r\n"},
	}
}

// addedLine matches a line that sr adds to a copy.
const addedLine = `(?m)^(?:Choria-SR-Source|SR-Copy|Nats-Msg-Id|Nats-Expected-[A-Za-z-]+): [^\r\n]*\r\n`

// publishLines stores payload n with these header lines, as the stream's nth message.
func publishLines(site *natstest.Site, n int, lines string) {
	site.PublishRaw("orders.new", lines+"\r\n", natstest.Payload(n, 100))
	site.WaitFor("ORDERS", n)
}

func TestHeaderLinesArriveByteForByte(t *testing.T) {
	t.Parallel()
	testHeaderLines(t)
}

// testHeaderLines copies each odd block between two servers with these options.
func testHeaderLines(t *testing.T, options ...natstest.Option) {
	for name, c := range map[string]struct {
		source  jetstream.RetentionPolicy
		command string
		setting string
	}{
		"replicate":                   {jetstream.LimitsPolicy, "replicate", "no_target_create: false"},
		"replicate, no fast batches":  {jetstream.LimitsPolicy, "replicate", "no_target_create: true"},
		"replicate from a work queue": {jetstream.WorkQueuePolicy, "replicate", "no_target_create: false"},
		"copy":                        {jetstream.LimitsPolicy, "copy", "no_target_create: false"},
		"copy from a work queue":      {jetstream.WorkQueuePolicy, "copy", "no_target_create: false"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := pairOf(t, natstest.Server(t, options...), natstest.Server(t, options...))
			p.source.Stream(ordersWith(c.source))
			p.target.Stream(orders())
			var sent []string
			for _, block := range oddBlocks() {
				n := len(sent) + 1
				publishLines(p.source, n, block.lines)
				// Newer servers take a status off the first line as they store it.
				sent = append(sent, strings.TrimSuffix(string(p.source.Raw("ORDERS", n).Header), "\r\n"))
			}
			start(t, byFile(t, c.command, p.config(c.setting))...)
			p.target.WaitFor("ORDERS", len(sent))

			for i, lines := range sent {
				stored := p.target.Raw("ORDERS", i+1)
				added, intact := strings.CutPrefix(string(stored.Header), lines)
				onlyAdded := regexp.MustCompile(addedLine).ReplaceAllString(added, "") == "\r\n"
				if !intact || !onlyAdded || !strings.Contains(added, sourceHeader) || natstest.Number(stored.Data) != i+1 {
					t.Errorf("%q arrived as %q", lines, stored.Header)
				}
			}
			exits(t, 0, byFile(t, "verify", p.config(c.setting)), "matches")
		})
	}
}

func TestCopyWithOddHeaderLinesIsRecognised(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"a line with no colon", "a status"} {
		t.Run(name, func(t *testing.T) {
			r := ordersRing(t, 2)
			p := pairOf(t, r.sites[0], r.sites[1])
			publishLines(p.source, 1, oddBlocks()[name].lines)
			exits(t, 0, p.byFlags("copy", "--name", "SITE"), "copied 1 ")
			exits(t, 0, p.byFlags("copy", "--name", "SITE"), "copied 0 ")
			r.start()
			r.expect(1)
		})
	}
}

func TestVerifyComparesHeaderBytes(t *testing.T) {
	t.Parallel()
	for name, block := range oddBlocks() {
		t.Run(name, func(t *testing.T) {
			p := ordersPair(t, 0)
			publishLines(p.source, 1, block.lines)
			exits(t, 0, p.byFlags("copy"))
			added := regexp.MustCompile(addedLine).FindAllString(string(p.target.Raw("ORDERS", 1).Header), -1)

			p.target.DeleteStream("ORDERS")
			p.target.Stream(orders())
			publishLines(p.target, 1, block.altered+strings.Join(added, ""))
			exits(t, 1, p.byFlags("verify"), "altered: source sequence 1,")
		})
	}
}

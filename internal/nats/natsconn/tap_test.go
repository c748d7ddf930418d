package natsconn

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

// cutReader gives its bytes in reads of these sizes, and then all the rest.
type cutReader struct {
	io.Reader
	sizes []int
}

func (r *cutReader) Read(p []byte) (int, error) {
	if len(r.sizes) > 0 {
		p, r.sizes = p[:min(len(p), r.sizes[0])], r.sizes[1:]
	}
	return r.Reader.Read(p)
}

type tapped struct{ subject, reply, header, body string }

// runTap reads to the end through a tap on which r1 is subscribed, and r2 no longer is.
func runTap(from io.Reader) (delivered []tapped, passed string, err error) {
	var wire tap
	receive := func(d *Delivery) {
		delivered = append(delivered, tapped{string(d.Subject), string(d.Reply), string(d.Header), string(d.Body)})
	}
	wire.add(receive)
	wire.remove(wire.add(receive))
	var rest bytes.Buffer
	for p := make([]byte, 64); err == nil; {
		var n int
		n, err = wire.read(from, p)
		rest.Write(p[:n])
	}
	return delivered, rest.String(), err
}

func (m tapped) frame(id string) string {
	args := strings.TrimSpace(m.subject + " " + id + " " + m.reply)
	if m.header == "" {
		return fmt.Sprintf("MSG %s %d\r\n%s\r\n", args, len(m.body), m.body)
	}
	return fmt.Sprintf("HMSG %s %d %d\r\n%s%s\r\n", args, len(m.header), len(m.header)+len(m.body), m.header, m.body)
}

func TestAnySplitOfTheWireGivesTheSameDeliveries(t *testing.T) {
	payload := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"", "\r\n", "\r\nMSG a r1 1\r\nx\r\n", "PING\r\n"}))
	rapid.Check(t, func(t *rapid.T) {
		var wire, wantPassed strings.Builder
		var want []tapped
		for range rapid.IntRange(0, 12).Draw(t, "frames") {
			m := tapped{
				subject: rapid.SampledFrom([]string{"a", "r1", "7.MSG"}).Draw(t, "subject"),
				reply:   rapid.SampledFrom([]string{"", "12", "$JS.ACK.S.C.1.2.3.4.5"}).Draw(t, "reply"),
				header:  payload.Draw(t, "header"), body: payload.Draw(t, "body"),
			}
			switch kind := rapid.SampledFrom([]string{"r1", "r2", "3", "PING\r\n", "-ERR 'MSG a r1 1'\r\n"}).Draw(t, "kind"); kind {
			case "r1":
				want = append(want, m)
				wire.WriteString(m.frame(kind))
			case "r2":
				wire.WriteString(m.frame(kind))
			case "3":
				wire.WriteString(m.frame(kind))
				wantPassed.WriteString(m.frame(kind))
			default:
				wire.WriteString(kind)
				wantPassed.WriteString(kind)
			}
		}
		// A frame that the link's end cuts short goes to nobody.
		unfinished := tapped{subject: "a", body: "cut"}.frame("r1")
		wire.WriteString(unfinished[:rapid.IntRange(0, len(unfinished)-1).Draw(t, "unfinished")])

		var from io.Reader = &cutReader{strings.NewReader(wire.String()), rapid.SliceOf(rapid.IntRange(1, 40)).Draw(t, "reads")}
		if rapid.Bool().Draw(t, "the end comes with data") {
			from = iotest.DataErrReader(from)
		}
		got, passed, err := runTap(from)
		if !slices.Equal(got, want) || passed != wantPassed.String() || !errors.Is(err, io.EOF) {
			t.Fatalf("%q delivered %q and passed %q, %v", wire.String(), got, passed, err)
		}
	})
}

func TestFramesLargerThanTheBufferArriveWhole(t *testing.T) {
	want := []tapped{
		{subject: "a", body: strings.Repeat("x", readSize-20)},
		{subject: "b", header: "NATS/1.0\r\n\r\n", body: strings.Repeat("y", 9*readSize)},
		{subject: strings.Repeat("c", 3*readSize)},
		{subject: "d", body: "z"},
	}
	var wire strings.Builder
	for _, m := range want {
		wire.WriteString(m.frame("r1"))
	}
	if got, _, err := runTap(iotest.HalfReader(strings.NewReader(wire.String()))); !slices.Equal(got, want) || !errors.Is(err, io.EOF) {
		t.Errorf("%d messages came, or came changed, and then %v", len(got), err)
	}
}

func TestAMalformedFrameEndsTheConnection(t *testing.T) {
	for _, wire := range []string{
		"MSG a\r\n", "MSG a 1\r\n", "MSG a r1 -1\r\n", "MSG a r1 x\r\n", "MSG a r1 1000000000\r\n",
		"HMSG a r1 1\r\n", "HMSG a r1 2 1\r\nx\r\n", "MSG a r1 1\r\nlonger\r\n", strings.Repeat("x", maxLine+1),
	} {
		if got, _, err := runTap(strings.NewReader(wire)); len(got) > 0 || !errors.Is(err, errNotNATS) {
			t.Errorf("%.30q gives %q, %v", wire, got, err)
		}
	}
}

func FuzzTap(f *testing.F) {
	f.Add("PING\r\nMSG a r1 b 2\r\nhi\r\nHMSG a 4 1 2\r\nhi\r\n")
	f.Add("HMSG a r1 1 2\r\nhi\r\nMSG a\r\nMSG a r1 0\r\n\r\n")
	f.Fuzz(func(t *testing.T, wire string) {
		whole, passedWhole, errWhole := runTap(strings.NewReader(wire))
		split, passedSplit, errSplit := runTap(iotest.OneByteReader(strings.NewReader(wire)))
		// At a fault, what nats.go has yet to read is dropped.
		samePassed := passedWhole == passedSplit || errors.Is(errWhole, errNotNATS)
		if !slices.Equal(whole, split) || !samePassed || !errors.Is(errWhole, errSplit) {
			t.Errorf("whole: %q, %q, %v; by the byte: %q, %q, %v", whole, passedWhole, errWhole, split, passedSplit, errSplit)
		}
	})
}

package natstest

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
)

// Payload is the body numbered n: "n/size ", then noise that depends on both, up to size bytes.
func Payload(n, size int) []byte {
	data := fmt.Appendf(make([]byte, 0, size+8), "%d/%d ", n, size)
	label := len(data)
	noise := rand.NewPCG(uint64(n), uint64(size))
	for len(data) < size {
		data = binary.LittleEndian.AppendUint64(data, noise.Uint64())
	}
	return data[:max(label, size)]
}

// Number is the number of an intact [Payload]; 0 for anything else.
func Number(data []byte) int {
	label, _, _ := bytes.Cut(data, []byte(" "))
	number, length, _ := strings.Cut(string(label), "/")
	n, _ := strconv.Atoi(number)
	size, _ := strconv.Atoi(length)
	if size < 0 || size > len(data) || !bytes.Equal(data, Payload(n, size)) {
		return 0
	}
	return n
}

// Audit returns an error unless numbers, as [Number] gives them, are first to last, once each and in order.
func Audit(numbers []int, first, last int) error {
	faults := map[string][]int{}
	seen := make(map[int]bool, len(numbers))
	highest := 0
	for place, n := range numbers {
		switch {
		case n == 0:
			faults["altered (by place)"] = append(faults["altered (by place)"], place+1)
		case n < first || n > last:
			faults["unexpected"] = append(faults["unexpected"], n)
		case seen[n]:
			faults["repeated"] = append(faults["repeated"], n)
		case n < highest:
			faults["reordered"] = append(faults["reordered"], n)
		}
		seen[n], highest = true, max(highest, n)
	}
	for n := first; n <= last; n++ {
		if !seen[n] {
			faults["lost"] = append(faults["lost"], n)
		}
	}
	if len(faults) == 0 {
		return nil
	}
	report := ""
	for _, kind := range []string{"lost", "repeated", "reordered", "unexpected", "altered (by place)"} {
		if found := faults[kind]; len(found) > 0 {
			report += fmt.Sprintf("; %d %s, starting %v", len(found), kind, found[:min(len(found), 8)])
		}
	}
	return fmt.Errorf("want payloads %d to %d, have %d messages%s", first, last, len(numbers), report)
}

// Numbers gives the [Number] of each message that a stream now holds on filter; "" is every subject.
func (s *Site) Numbers(stream, filter string) []int {
	s.t.Helper()
	var numbers []int
	s.Each(stream, filter, func(m *nats.Msg) { numbers = append(numbers, Number(m.Data)) })
	return numbers
}

// Newest is the [Number] of a stream's last message on filter; 0 if there is none, or no answer.
func (s *Site) Newest(name, filter string) int {
	ctx, cancel := context.WithTimeout(context.Background(), attemptTime)
	defer cancel()
	stream, err := s.JS.Stream(ctx, name)
	if err != nil {
		return 0
	}
	m, err := stream.GetLastMsgForSubject(ctx, cmp.Or(filter, ">"))
	if err != nil {
		return 0
	}
	return Number(m.Data)
}

// Expect waits for payload last to arrive on filter, then requires exactly first
// to last there. To show that nothing was repeated after some event, publish one
// more payload after it and expect that: any repeat comes before it.
func (s *Site) Expect(stream, filter string, first, last int) {
	s.t.Helper()
	// A large backlog may take as long as it keeps moving.
	for newest := 0; newest != last; {
		before := newest
		if !poll(Patience, func() bool { newest = s.Newest(stream, filter); return newest == last || newest > before }) {
			break
		}
	}
	s.Info(stream)
	if err := Audit(s.Numbers(stream, filter), first, last); err != nil {
		s.t.Fatalf("stream %s %s: %v", stream, filter, err)
	}
}

package fill

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

// contents is what either format holds.
type contents struct {
	messages  []message
	consumers []consumer
}

func (c *contents) keep(m *message) error {
	clone := func(b []byte) []byte { return append([]byte(nil), b...) }
	c.messages = append(c.messages, message{m.seq, m.time, clone(m.subject), clone(m.header), clone(m.body)})
	return nil
}

func (c contents) encode(t rapid.TB, f format) []byte {
	var out bytes.Buffer
	made := &product{format: f, raw: json.RawMessage(`{"name":"S"}`)}
	made.stream.Name = "S"
	e := newEncoder(&out, made)
	err := e.begin(extent{LastSeq: 1 << 40}, c.consumers)
	for i := 0; i < len(c.messages) && err == nil; i++ {
		err = e.add(&c.messages[i])
	}
	if err == nil {
		err = e.end(c.consumers, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func decode(from io.Reader, f format) (c contents, err error) {
	if f == blocks {
		found, err := decodeBlocks(from, "S", func(m *message, _ bool) error { return c.keep(m) })
		c.consumers = found
		return c, err
	}
	d := archiveDecoder{input{from: from}}
	if _, c.consumers, err = d.head(); err == nil {
		err = d.messages(c.keep)
	}
	return c, err
}

func sample() contents {
	return contents{
		[]message{{1, 2, []byte("a"), nil, []byte("body")}, {9, 3, []byte("b"), []byte("NATS/1.0\r\nKey: value\r\n\r\n"), nil}},
		[]consumer{{"app", json.RawMessage(`{"durable_name":"app"}`), consumerState{
			position{4, 9}, position{1, 1}, map[uint64]delivery{9: {4, int64(time.Hour)}}, map[uint64]uint64{9: 2},
		}}},
	}
}

func TestWhatIsEncodedIsDecoded(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		want, seq := contents{consumers: sample().consumers}, uint64(0)
		some := func(label string, least int) []byte {
			size := rapid.OneOf(rapid.IntRange(least, 20), rapid.IntRange(readSize-50, maxSubject)).Draw(t, label)
			return bytes.Repeat([]byte{rapid.Byte().Draw(t, "byte")}, size)
		}
		for range rapid.IntRange(0, 10).Draw(t, "count") {
			seq += rapid.Uint64Range(1, 2*blockSpan).Draw(t, "step")
			_ = want.keep(&message{seq, rapid.Int64().Draw(t, "time"), some("subject", 1), some("header", 0), some("body", 0)})
		}
		f := rapid.SampledFrom([]format{blocks, archive}).Draw(t, "format")
		data := want.encode(t, f)
		got, err := decode(iotest.HalfReader(bytes.NewReader(data)), f)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("decoded %d of %d messages and %+v: %v", len(got.messages), len(want.messages), got.consumers, err)
		}
		if f == archive {
			if _, err := decode(bytes.NewReader(data[:rapid.IntRange(0, len(data)-1).Draw(t, "cut")]), f); err == nil {
				t.Fatal("an archive that is cut short was taken as whole")
			}
		}
	})
}

func TestADamagedBlockIsNotCopied(t *testing.T) {
	t.Parallel()
	data := bytes.Replace(sample().encode(t, blocks), []byte("body"), []byte("bony"), 1)
	if got, err := decode(bytes.NewReader(data), blocks); !errors.Is(err, errDamaged) || len(got.messages) > 0 {
		t.Errorf("decoded %d messages: %v", len(got.messages), err)
	}
}

func fuzzFormat(f *testing.F, format format) {
	f.Add(sample().encode(f, format))
	f.Fuzz(func(t *testing.T, data []byte) {
		whole, err := decode(bytes.NewReader(data), format)
		piecemeal, otherErr := decode(iotest.OneByteReader(bytes.NewReader(data)), format)
		if (err == nil) != (otherErr == nil) || !reflect.DeepEqual(whole.messages, piecemeal.messages) {
			t.Errorf("the size of the reads matters: %v, %v", err, otherErr)
		}
	})
}

func FuzzArchive(f *testing.F) { fuzzFormat(f, archive) }

func FuzzBlocks(f *testing.F) { fuzzFormat(f, blocks) }

func FuzzConsumerState(f *testing.F) {
	f.Add(sample().consumers[0].State.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		state, err := decodeState(data)
		if err != nil {
			return
		}
		again, err := decodeState(state.encode())
		natstest.Must(t, err)
		if again.Delivered != state.Delivered || again.AckFloor != state.AckFloor || len(again.Pending) != len(state.Pending) {
			t.Errorf("%+v became %+v", state, again)
		}
	})
}

func FuzzSourceHeader(f *testing.F) {
	f.Add([]byte("NATS/1.0\r\nNats-Stream-Source: ORIGIN 7 > > a identity\r\nKey: a b c d e f\r\n\r\n"))
	f.Fuzz(func(t *testing.T, header []byte) {
		o := origins{places: map[string]uint64{"ORIGIN > >": 0}, shown: map[string]uint64{}}
		once := bytes.Clone(o.carry(header))
		if twice := o.carry(once); !bytes.Equal(once, twice) || bytes.Count(once, []byte("\r\n")) != bytes.Count(header, []byte("\r\n")) {
			t.Errorf("%q became %q, then %q", header, once, twice)
		}
	})
}

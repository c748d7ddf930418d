package deadletter

import (
	"bytes"
	"errors"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

var (
	origin     = connector.Origin{Identity: "k3Jx", Events: true}
	sourceTime = time.Date(2026, 3, 1, 9, 0, 0, 500, time.UTC)
)

// Files outlive the program that wrote them: change this one only with FormatVersion.
func TestTheFormatIsPinned(t *testing.T) {
	var got []byte
	for _, m := range []connector.Message{{
		Subject: "east.orders.new", Key: "orders.new", Position: connector.Position{Seq: 42}, Version: 42, Time: sourceTime,
		Header: connector.Header{"B": {"1", "2"}, "A": {"\xff"}}, Data: []byte(`{"note":"<b> & é"}` + "\n"),
	}, {
		Subject: "shop.public.users", Key: "7", Collection: "public.users", Op: connector.Delete,
		Position: connector.Position{Token: "0/16B3748"}, ID: "16B3748-1", Part: 2, Parts: 3,
		Route: &connector.Route{ID: "u7", Name: "users", Routing: "eu", Cluster: "second"}, Data: []byte{0, 1, 2},
	}} {
		l := NewLetter("EAST", &config.Flow{Name: "P1", Stream: "ORDERS"}, origin, &m, errors.New("too large"))
		l.Time = sourceTime.Add(time.Hour)
		line, err := l.MarshalJSON()
		natstest.Must(t, err)
		got = append(append(got, line...), '\n')
	}
	if want, err := os.ReadFile("testdata/letters.jsonl"); !bytes.Equal(got, want) {
		t.Errorf("%v; got:\n%s", err, got)
	}
}

func TestAnyMessageSurvives(t *testing.T) {
	anyText := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
	rapid.Check(t, func(t *rapid.T) {
		draw := func() string { return anyText.Draw(t, "text") }
		m := connector.Message{
			Subject: draw(), Key: draw(), Collection: draw(), ID: draw(), Data: []byte("." + draw()), Time: sourceTime,
			Header:   rapid.MapOfN(anyText, rapid.SliceOfN(anyText, 1, 3), 1, 3).Draw(t, "header"),
			Position: connector.Position{Seq: rapid.Uint64().Draw(t, "seq"), Token: draw()},
			Version:  rapid.Uint64().Draw(t, "version"), Part: 1, Parts: 2,
			Op:    connector.Op(rapid.Uint8Max(uint8(connector.Script)).Draw(t, "op")),
			Route: &connector.Route{ID: draw(), Name: draw(), Routing: draw(), Cluster: draw()},
		}
		line, err := NewLetter("EAST", &config.Flow{}, origin, &m, errors.New(draw())).MarshalJSON()
		if err != nil || bytes.ContainsAny(line, "\r\n") {
			t.Fatalf("%q, %v", line, err)
		}
		var l Letter
		if err := l.UnmarshalJSON(line); err != nil {
			t.Fatal(err)
		}
		if back := l.Message(); !reflect.DeepEqual(back, m) || l.Origin().ID(&back) != origin.ID(&m) || l.ID != origin.ID(&m) {
			t.Fatalf("%+v came back as %+v", m, back)
		}
	})
}

func TestALaterVersionIsRefused(t *testing.T) {
	if err := new(Letter).UnmarshalJSON([]byte(`{"version":2,"id":7}`)); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("got %v", err)
	}
}

func FuzzLetter(f *testing.F) {
	f.Add([]byte(`{"version":1,"id":"a","op":"put","headers":[{"name":{"base64":"/w=="},"values":["x"]}],"body":"b"}`))
	f.Add([]byte(`{"version":1,"id":{},"op":"x"}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		var first, second Letter
		if first.UnmarshalJSON(line) != nil {
			return
		}
		once, err := first.MarshalJSON()
		if err != nil {
			return // a time zone can be read that cannot be written
		}
		natstest.Must(t, second.UnmarshalJSON(once))
		if twice, _ := second.MarshalJSON(); !bytes.Equal(once, twice) {
			t.Errorf("%s became %s", once, twice)
		}
	})
}

func FuzzAHeaderBlockSurvives(f *testing.F) {
	for _, lines := range []string{"A: 1\r\nB: 2\r\n", "B: 2\r\nA: 1\r\n", "no colon\r\n", "A:\xff\x00\r\n", ""} {
		f.Add([]byte(header.Start + lines + header.End))
	}
	f.Add([]byte("NATS/1.0 404 Gone\r\n\r\n"))
	f.Add([]byte("unframed"))
	f.Fuzz(func(t *testing.T, block []byte) {
		line, err := NewLetter("EAST", &config.Flow{}, origin, &connector.Message{RawHeader: block}, errors.New("refused")).MarshalJSON()
		natstest.Must(t, err)
		var l Letter
		natstest.Must(t, l.UnmarshalJSON(line))
		back := l.Message()
		fromNames := header.Encode(back.Header)
		switch {
		case back.RawHeader == nil && !bytes.Equal(fromNames, block):
			t.Errorf("%q came back as %q", block, fromNames)
		case back.RawHeader != nil && !bytes.Equal(back.RawHeader, block):
			t.Errorf("%q came back as %q", block, back.RawHeader)
		case bytes.Equal(fromNames, block) && bytes.Contains(line, []byte(`"header_block":`)):
			t.Errorf("the headers are stored twice: %s", line)
		}
	})
}

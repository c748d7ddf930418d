package jsapi

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/nats/natsconn"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestPublishTellsEachAnswerApart(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	site.Stream(jetstream.StreamConfig{Name: "error", Subjects: []string{"stored"}, MaxMsgSize: 100})
	_, err := site.Conn.Subscribe("echo", func(m *nats.Msg) { _ = m.Respond(m.Data) })
	natstest.Must(t, err)
	natstest.Must(t, site.Conn.Flush())
	pool := natsconn.NewPool("test", nil)
	defer pool.Close()
	conn, err := pool.Get(t.Context(), config.Endpoint{URL: site.URL()})
	natstest.Must(t, err)
	publish := func(subject, body string) (Ack, error) {
		return Publish(t.Context(), conn, &nats.Msg{Subject: subject, Data: []byte(body), Header: nats.Header{jetstream.MsgIDHeader: {body}}})
	}

	for _, want := range []Ack{{Stream: "error", Seq: 1}, {Stream: "error", Seq: 1, Duplicate: true}} {
		if got, err := publish("stored", "a"); err != nil || got != want {
			t.Errorf("got %+v and %v, want %+v", got, err, want)
		}
	}
	if _, err := publish("stored", string(natstest.Payload(1, 200))); !Is(err, MessageTooLarge) {
		t.Errorf("too large: %v", err)
	}
	if _, err := publish("nowhere", "a"); !errors.Is(err, nats.ErrNoResponders) {
		t.Errorf("with no stream: %v", err)
	}
	for _, body := range []string{"", "OK", "{}", "null", `{"error":"text"}`} {
		if _, err := publish("echo", body); !errors.Is(err, ErrNotAck) {
			t.Errorf("answered with %q: %v", body, err)
		}
	}
}

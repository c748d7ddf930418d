package natstest_test

import (
	"bytes"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestServerKeepsItsStoreOverARestart(t *testing.T) {
	t.Parallel()
	site := natstest.Server(t)
	site.Stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}})
	site.Fill("s.small", 1, 4500, 20)
	site.Fill("s.large", 1, 40, 900_000)
	site.Publish("s.empty", nats.Header{"Status": {"404"}}, nil)
	site.Stop()
	site.Start()
	site.Expect("S", "s.small", 1, 4500)
	site.Expect("S", "s.large", 1, 40)
	if got := len(site.Messages("S", "s.empty")); got != 1 {
		t.Errorf("read %d messages with a Status header, want 1", got)
	}
}

func TestClusterChangesLeader(t *testing.T) {
	t.Parallel()
	site := natstest.Cluster(t, 3)
	site.Stream(jetstream.StreamConfig{Name: "S", Replicas: 3})
	site.Fill("S", 1, 10, 20)
	first := site.Leader("S")
	natstest.Eventually(t, natstest.Patience, "another leader", func() bool {
		site.StepDown("S")
		return site.Leader("S") != first
	})
	site.Expect("S", "", 1, 10)
}

func TestAuditNamesEachFault(t *testing.T) {
	altered := natstest.Payload(2, 64)
	altered[40]++
	for want, numbers := range map[string][]int{
		"1 lost":       {1, 3},
		"1 repeated":   {1, 2, 2, 3},
		"1 reordered":  {1, 3, 2},
		"1 unexpected": {1, 2, 3, 4},
		"1 altered":    {1, natstest.Number(altered), 3},
	} {
		if err := natstest.Audit(numbers, 1, 3); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Audit(%v) = %v, want %q", numbers, err, want)
		}
	}
	natstest.Must(t, natstest.Audit([]int{1, natstest.Number(natstest.Payload(2, 0)), 3}, 1, 3))
}

func dialThroughLink(t *testing.T, roundTrip time.Duration) (link *natstest.Link, client, server net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	natstest.Must(t, err)
	defer listener.Close()
	link = natstest.NewLink(t, roundTrip, listener.Addr().String())
	client, err = net.Dial("tcp", link.Addrs[0])
	natstest.Must(t, err)
	server, err = listener.Accept()
	natstest.Must(t, err)
	t.Cleanup(func() { client.Close(); server.Close() })
	natstest.Eventually(t, natstest.Patience, "the connection", func() bool { return link.Open() == 1 })
	return link, client, server
}

func TestLinkDeliversLateWhatADeadSenderSent(t *testing.T) {
	t.Parallel()
	link, client, server := dialThroughLink(t, 200*time.Millisecond)
	link.Limit(10 << 20)
	sent, start := natstest.Payload(1, 1<<20), time.Now()
	_, err := client.Write(sent)
	natstest.Must(t, err)
	client.Close()

	got, err := io.ReadAll(server)
	natstest.Must(t, err)
	if took := time.Since(start); !bytes.Equal(got, sent) || took < 199*time.Millisecond {
		t.Errorf("%d of %d bytes arrived after %v, want all after 100 ms of delay and 100 ms of sending", len(got), len(sent), took)
	}
}

func TestCutLosesWhatALinkHolds(t *testing.T) {
	t.Parallel()
	for want, end := range map[string]func(*natstest.Link){"": (*natstest.Link).Cut, "held": (*natstest.Link).Heal} {
		link, client, server := dialThroughLink(t, 0)
		link.Silence()
		_, err := io.WriteString(client, "held")
		natstest.Must(t, err)
		client.Close()
		natstest.Eventually(t, natstest.Patience, "the bytes", func() bool { return link.Sent() == 4 })
		end(link)
		if got, _ := io.ReadAll(server); string(got) != want {
			t.Errorf("received %q, want %q", got, want)
		}
	}
}

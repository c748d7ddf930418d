//go:build integration

package kafka_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/connector"
	ct "github.com/streamreplicator/sr/connector/connectortest"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

func TestIntegrationKcatReadsTheRecords(t *testing.T) {
	k := targettest.NewKafka(t)
	put, deletion := ct.Put(1, "é", `{"n":1}`), ct.Delete(2, "é")
	put.Header, put.ID, deletion.ID = connector.Header{"Tag": {"a"}}, "1", "2"
	open(t, k.URL, docs).Deliver(put, deletion)

	got := servertest.Kcat(t, "", "-b", k.Link.Addrs[0], "-C", "-e", "-Z", "-t", targettest.Topic, "-f", `%k %S %s %h\n`)
	if want := "é 7 {\"n\":1} Tag=a,Choria-SR-Id=bucket-1\né -1 NULL Choria-SR-Id=bucket-2\n"; got != want {
		t.Errorf("kcat read %q, want %q", got, want)
	}
}

func TestIntegrationKeysLandWhereLibrdkafkaPutsThem(t *testing.T) {
	k := targettest.NewKafka(t)
	for ours, theirs := range map[string]string{"crc32": "consistent_random", "murmur2": "murmur2_random"} {
		natstest.Must(t, k.Cluster.CreateTopic(ours, 7, nil))
		natstest.Must(t, k.Cluster.CreateTopic(theirs, 7, nil))
		var msgs []*connector.Message
		var lines string
		for n := 1; n <= 100; n++ {
			msgs, lines = append(msgs, ct.Put(n, fmt.Sprint("key-", n), "v")), lines+fmt.Sprintf("key-%d:v\n", n)
		}
		open(t, k.URL, "topic: "+ours, "partitioner: "+ours).Deliver(msgs...)
		servertest.Kcat(t, lines, "-b", k.Link.Addrs[0], "-P", "-K:", "-t", theirs, "-X", "partitioner="+theirs)

		places := func(topic string) []string {
			return slices.Sorted(strings.Lines(servertest.Kcat(t, "", "-b", k.Link.Addrs[0], "-C", "-e", "-t", topic, "-f", `%k %p\n`)))
		}
		if got, want := places(ours), places(theirs); len(got) != 100 || !slices.Equal(got, want) {
			t.Errorf("%s placed %q, and librdkafka %q", ours, got, want)
		}
	}
}

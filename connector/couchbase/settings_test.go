package couchbase

import (
	"slices"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

const exampleURL = "couchbase://u:secret@db.example.net/shop"

func load(t *testing.T, flows ...string) (*config.Config, error) {
	return config.Load(srtest.File(t, "sr.yaml", srtest.Config("EAST", flows...)), Connector())
}

func flow(url string, settings ...string) string {
	return srtest.Flow("ORDERS", url, "nats://nats.example.net", settings...)
}

func TestBadSettings(t *testing.T) {
	t.Parallel()
	for want, text := range map[string]string{
		"must be couchbase://host/bucket": flow("couchbase://u:secret@db.example.net"),
		"percent-encode":                  flow("couchbase://u:secret/x@db.example.net/shop"),
		"web console":                     flow("couchbase://u:secret@db.example.net:8091/shop"),
		"from 1 to 65535":                 flow("couchbase://u:secret@db.example.net:70000/shop"),
		"needs a username":                flow("couchbase://db.example.net/shop"),
		"both hold a login":               flow(exampleURL, "source_auth: {username: u, password: secret}"),
		"use couchbases://":               flow(exampleURL, "source_tls: {ca: ca.pem}"),
		"collections: is required":        flow(exampleURL, "scope: sales"),
		"not a collection's name":         flow(exampleURL, "collections: [sales.orders]"),
		"must be persisted or replicated": flow(exampleURL, "hold_until: never"),
		"at most 64":                      flow(exampleURL, "partitions: 65"),
		"with an election":                flow(exampleURL, "leader_election_name: a"),
		"must not be the source bucket":   flow(exampleURL, "checkpoint: {bucket: shop, collection: meta}"),
		"a flush would delete":            flow(exampleURL, "checkpoint: {bucket: shop}", "allow_reread: true", "start_at_end: true"),
		"required with checkpoint.scope":  flow(exampleURL, "checkpoint: {collection: meta}"),
		"go_dcp.group: is required":       flow(exampleURL, "go_dcp: {bucket: meta}"),
		"both say where to start":         flow(exampleURL, "go_dcp: {group: g}", "start_at_end: true"),
		"both name checkpoints":           flow(exampleURL, "go_dcp: {group: g, file: f.json}"),
		"the same Couchbase checkpoint":   flow(exampleURL, "partitions: 2") + flow(exampleURL),
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAddress(t *testing.T) {
	t.Parallel()
	at, err := parseAddress("couchbases://u:p%40,ss@a.example.net,[::1],b.example.net:99/my.bucket")
	natstest.Must(t, err)
	seeds := []string{"a.example.net:11207", "[::1]:11207", "b.example.net:99"}
	if at.login != (Auth{"u", "p@,ss"}) || at.bucket != "my.bucket" || !slices.Equal(at.seeds(t.Context()), seeds) {
		t.Errorf("got %+v", at)
	}
}

func TestPartitionsShareOutEveryVBucketOnce(t *testing.T) {
	t.Parallel()
	c, err := load(t, flow(exampleURL, "partitions: 5"))
	natstest.Must(t, err)
	natstest.Must(t, c.Validate())
	var all []int
	for _, part := range c.Streams {
		all = append(all, part.SourceSettings.(*Settings).share.vbuckets(1024)...)
	}
	if slices.Sort(all); len(c.Streams) != 5 || c.Streams[4].Name != "EAST_4" || !slices.Equal(all, share{}.vbuckets(1024)) {
		t.Errorf("%d flows read %d vBuckets", len(c.Streams), len(all))
	}
}

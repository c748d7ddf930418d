package converge

import (
	"crypto/rand"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/tidwall/gjson"

	"github.com/streamreplicator/sr/internal/testkit/natstest"
	"github.com/streamreplicator/sr/internal/testkit/servertest"
	"github.com/streamreplicator/sr/internal/testkit/targettest"
)

// Kind is a kind of target.
type Kind string

// The kinds of target.
const (
	JetStream  Kind = "JetStream"
	HTTP       Kind = "HTTP"
	Kafka      Kind = "Kafka"
	OpenSearch Kind = "OpenSearch"
)

// Kinds returns every kind of target.
func Kinds() []Kind { return []Kind{JetStream, HTTP, Kafka, OpenSearch} }

// Target is an empty place for one flow to write to.
type Target struct {
	Kind Kind
	// URL leads through Link.
	URL      string
	Link     *natstest.Link
	Settings []string
	// Bodies returns what the target ends on: the last body of each key that has not been deleted.
	Bodies func() []string
}

// quickRetries keeps a history short.
const quickRetries = "retry: {initial: 50ms, max: 500ms}"

// NewTarget starts a target. One of the kind OpenSearch is a new index on search.
func NewTarget(t *testing.T, kind Kind, search *servertest.OpenSearch) Target {
	switch kind {
	case JetStream:
		return newStream(t)
	case HTTP:
		return newEndpoint(t)
	case Kafka:
		return newTopic(t)
	default:
		return newIndex(t, search)
	}
}

func newStream(t *testing.T) Target {
	site := natstest.Server(t)
	link := site.Link(0)
	return Target{Kind: JetStream, URL: link.URL(), Link: link, Bodies: func() []string {
		if site.Count(Stream) == 0 {
			return nil
		}
		last := map[[2]string]string{}
		site.Each(Stream, "", func(m *nats.Msg) {
			key := [2]string{m.Subject, m.Header.Get("Choria-SR-Key")}
			last[key] = string(m.Data)
			if m.Header.Get("Choria-SR-Op") == "delete" {
				delete(last, key)
			}
		})
		return slices.Collect(maps.Values(last))
	}}
}

func newEndpoint(t *testing.T) Target {
	endpoint := targettest.NewEndpoint(t, nil)
	return Target{
		Kind: HTTP, URL: endpoint.URL, Link: endpoint.Link, Settings: []string{quickRetries},
		Bodies: func() []string { return slices.Collect(maps.Values(endpoint.Documents())) },
	}
}

func newTopic(t *testing.T) Target {
	const topic = "data"
	broker := targettest.NewKafka(t)
	natstest.Must(t, broker.Cluster.CreateTopic(topic, 3, nil))
	return Target{Kind: Kafka, URL: broker.URL, Link: broker.Link, Settings: []string{"topic: " + topic, quickRetries}, Bodies: func() []string {
		last := map[string]string{}
		for _, record := range broker.Records(topic) {
			last[string(record.Key)] = string(record.Value)
			if record.Value == nil {
				delete(last, string(record.Key))
			}
		}
		return slices.Collect(maps.Values(last))
	}}
}

// newIndex maps no field, so that it takes any document. It has several shards, so that routing matters.
func newIndex(t *testing.T, search *servertest.OpenSearch) Target {
	index, link := "data-"+strings.ToLower(rand.Text()), natstest.NewLink(t, 0, search.Address)
	search.Do(t, http.MethodPut, index, `{"settings":{"number_of_shards":3,"number_of_replicas":0},"mappings":{"dynamic":false}}`)
	return Target{
		Kind: OpenSearch, URL: "opensearch://" + link.Addrs[0], Link: link, Settings: []string{"index: " + index, quickRetries},
		Bodies: func() (bodies []string) {
			search.Do(t, http.MethodPost, index+"/_refresh", "")
			for _, body := range gjson.GetBytes(search.Do(t, http.MethodGet, index+"/_search?size=10000", ""), "hits.hits.#._source").Array() {
				bodies = append(bodies, body.Raw)
			}
			return bodies
		},
	}
}

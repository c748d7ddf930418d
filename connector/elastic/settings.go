package elastic

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/flow/httpapi"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

const (
	defaultConcurrency = 4
	// defaultTimeout outlasts the minute for which a bulk request waits for a shard.
	defaultTimeout = 90 * time.Second
	maxIndexName   = 255
)

// Indices maps a collection, table, subject or subject pattern to an index,
// written "cluster:index" for one in a named cluster. The entry ">" takes all the rest.
type Indices = lanes.Names

// Retry, Batch and Auth are the blocks retry, batch and target_auth.
type (
	Retry = lanes.Retry
	Batch = lanes.Batch
	Auth  = httpapi.Auth
)

// Settings are a flow's keys for an Elasticsearch or OpenSearch target.
type Settings struct {
	lanes.Settings `yaml:",inline"`

	Index Indices `yaml:"index"`
	// At most one of RoutingField, RoutingHeader and RoutingSubjectToken picks a document's shard.
	RoutingField        string `yaml:"routing_field"`
	RoutingHeader       string `yaml:"routing_header"`
	RoutingSubjectToken int    `yaml:"routing_subject_token"`

	Batch Batch `yaml:"batch"`
	// Gzip is true unless set.
	Gzip *bool `yaml:"gzip"`
	// Timeout bounds one request.
	Timeout time.Duration `yaml:"timeout"`
	Auth    *Auth         `yaml:"target_auth"`
	// Clusters are further clusters, beside that of target_url.
	Clusters map[string]Cluster `yaml:"clusters"`
}

// Cluster is a named cluster. It inherits the flow's TLS and retry settings, but never its credentials.
type Cluster struct {
	URL   string      `yaml:"url"`
	Auth  *Auth       `yaml:"auth"`
	TLS   *config.TLS `yaml:"tls"`
	Retry Retry       `yaml:"retry"`
}

// Connector describes the schemes elasticsearch and opensearch, each also with +https, to the configuration loader.
func Connector() config.Connector {
	return config.Connector{
		Schemes: []string{"elasticsearch", "elasticsearch+https", "opensearch", "opensearch+https"},
		Target:  func() config.Settings { return new(Settings) },
	}
}

var clusterName = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

// Validate implements [config.Settings].
func (s *Settings) Validate(flow *config.Flow, mistake config.Report) {
	s.Check(flow, defaultConcurrency, mistake)
	s.Batch.Check(Batch{Messages: 1000, Bytes: 5 << 20}, mistake)
	s.Index.Check("index", s.legalDestination, mistake)
	s.routing().Validate(mistake)
	if s.Gzip == nil {
		s.Gzip = new(true)
	}
	s.Timeout = cmp.Or(s.Timeout, defaultTimeout)
	if s.Timeout < 0 {
		mistake("timeout", "cannot be negative")
	}
	Cluster{URL: flow.TargetURL, Auth: s.Auth, TLS: flow.TargetTLS}.validate("target_", flow, mistake)

	for _, name := range slices.Sorted(maps.Keys(s.Clusters)) {
		cluster, key := s.Clusters[name], "clusters."+name
		if !clusterName.MatchString(name) {
			mistake("clusters", "%q is not a name of letters, digits, '_' and '-'", name)
		}
		cluster.validate(key+".", flow, mistake)
		if tls := cluster.TLS; tls != nil && (tls.Cert == "") != (tls.Key == "") {
			mistake(key+".tls", "needs both cert and key, or neither")
		}
		cluster.Retry.Check(key+".retry", s.Retry, mistake)
		s.Clusters[name] = cluster
	}
}

func (s *Settings) routing() lanes.Selector {
	return lanes.Selector{Name: "routing", Field: s.RoutingField, Header: s.RoutingHeader, Token: s.RoutingSubjectToken}
}

// PlacingFields implements [connector.Placer].
func (s *Settings) PlacingFields() (key, routing string) { return s.KeyField, s.RoutingField }

// validate reports under the keys url, auth and tls, after prefix.
func (c Cluster) validate(prefix string, flow *config.Flow, mistake config.Report) {
	nodes, err := parseNodes(c.URL)
	if err != nil {
		mistake(prefix+"url", "%v", err)
		return
	}
	if flow.InsistsOn(c.TLS) && nodes[0].URL.Scheme != "https" {
		mistake(prefix+"tls", "has no effect on a connection without TLS; add +https to the URL's scheme")
	}
	c.Auth.Validate(prefix+"auth", nodes[0], httpapi.Sessions{}, mistake)
}

// parseNodes reads a list of URLs. One without a scheme, or without a user, takes the first's.
func parseNodes(urls string) ([]httpapi.Address, error) {
	var nodes []httpapi.Address
	for raw := range strings.SplitSeq(urls, ",") {
		raw = strings.TrimSpace(raw)
		if len(nodes) > 0 && !strings.Contains(raw, "://") {
			if strings.Contains(raw, "@") {
				return nil, errors.New("has a comma before its @; write it as %2C")
			}
			raw = nodes[0].URL.Scheme + "://" + raw
		}
		node, err := httpapi.ParseAddress(raw)
		if err != nil {
			return nil, err
		}
		if len(nodes) > 0 {
			if node.URL.Scheme != nodes[0].URL.Scheme {
				return nil, errors.New("mixes nodes with and without TLS")
			}
			node.User = cmp.Or(node.User, nodes[0].User)
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

// splitDestination takes "cluster:index" apart. No index name has a colon.
func splitDestination(destination string) (cluster, index string) {
	if cluster, index, named := strings.Cut(destination, ":"); named {
		return cluster, index
	}
	return "", destination
}

func (s *Settings) legalDestination(destination string) error {
	cluster, index := splitDestination(destination)
	if _, known := s.Clusters[cluster]; cluster != "" && !known {
		return fmt.Errorf("%q names the cluster %q, which is not under clusters", destination, cluster)
	}
	return legalIndex(index)
}

func legalIndex(name string) error {
	if name == "" || name == "." || name == ".." || len(name) > maxIndexName || name != strings.ToLower(name) ||
		strings.ContainsAny(name, `\/*?"<>| ,#:`) || strings.ContainsAny(name[:1], "-_+") {
		return fmt.Errorf(`%q is not an index name, which is 1 to %d bytes in lower case, has no space and none of \/*?"<>|,#: and does not begin with -, _ or +`, name, maxIndexName)
	}
	return nil
}

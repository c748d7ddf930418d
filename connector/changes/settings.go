// Package changes reads the _changes feed of CouchDB, Sync Gateway, App
// Services and Edge Server.
//
// The latest state of each document is delivered at least once. A sequence is
// kept as the server gave it, and saved only when the target has confirmed all
// before it.
package changes

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/httpapi"
)

// Connector makes couchdb://, syncgateway://, appservices:// and edgeserver://
// sources known to the loader, each also with +https.
func Connector() config.Connector {
	var schemes []string
	for _, scheme := range slices.Sorted(maps.Keys(dialects())) {
		schemes = append(schemes, scheme, scheme+"+https")
	}
	return config.Connector{Schemes: schemes, Source: func() config.Settings { return &Settings{} }}
}

// Settings are the keys that a flow from a _changes feed adds.
type Settings struct {
	// Feed is continuous (the default), longpoll or websocket.
	Feed string `yaml:"feed"`
	// IncludeDocs, true by default, has the feed carry the documents. Otherwise they are fetched.
	IncludeDocs *bool `yaml:"include_docs"`
	// Channels narrows the feed to these of the user's channels.
	Channels []string `yaml:"channels"`
	// ActiveOnly leaves out what was deleted before the flow first started.
	ActiveOnly bool `yaml:"active_only"`
	// IgnoreDelete leaves out deletions, and IgnoreRemove the documents that left the channels.
	IgnoreDelete bool `yaml:"ignore_delete"`
	IgnoreRemove bool `yaml:"ignore_remove"`
	// PageSize is the number of rows in each request while catching up.
	PageSize int `yaml:"page_size"`
	// FetchSize is the most documents that one _bulk_get asks for.
	FetchSize int `yaml:"fetch_size"`
	// Heartbeat is how often an idle feed shows that it lives.
	Heartbeat  time.Duration `yaml:"heartbeat"`
	Checkpoint Checkpoint    `yaml:"checkpoint"`
	Auth       *httpapi.Auth `yaml:"source_auth"`
}

// Checkpoint says where the position is kept.
type Checkpoint struct {
	// Store is database or file. By default it is the database, unless the account may not write there.
	Store string `yaml:"store"`
	// ClientID and JobID choose the checkpoint of a change_stream_db worker, in place of the flow's own.
	ClientID string `yaml:"client_id"`
	JobID    string `yaml:"job_id"`
}

var (
	_ connector.SourceSettings = (*Settings)(nil)
	_ connector.FieldTracker   = (*Settings)(nil)
	_ config.Claimant          = (*Settings)(nil)
)

const (
	continuous = "continuous"
	longpoll   = "longpoll"
	webSocket  = "websocket"

	inDatabase = "database"
	inFile     = "file"

	// workerClientID is change_stream_db's default.
	workerClientID = "changes_worker"

	maxPageSize  = 1_000_000
	maxFetchSize = 10_000
	maxHeartbeat = 15 * time.Minute
)

// Validate implements [config.Settings].
func (s *Settings) Validate(flow *config.Flow, mistake config.Report) {
	s.Feed = cmp.Or(s.Feed, continuous)
	s.IncludeDocs = cmp.Or(s.IncludeDocs, new(true))
	s.PageSize = cmp.Or(s.PageSize, 5000)
	if s.PageSize < 0 || s.PageSize > maxPageSize {
		mistake("page_size", "must be from 1 to %d", maxPageSize)
	}
	s.FetchSize = cmp.Or(s.FetchSize, 500)
	if s.FetchSize < 0 || s.FetchSize > maxFetchSize {
		mistake("fetch_size", "must be from 1 to %d", maxFetchSize)
	}
	if !slices.Contains([]string{continuous, longpoll, webSocket}, s.Feed) {
		mistake("feed", "must be %s, %s or %s", continuous, longpoll, webSocket)
	}
	for _, channel := range s.Channels {
		if channel == "" || strings.Contains(channel, ",") {
			mistake("channels", "%q is not a channel; write a list, such as [a, b]", channel)
		}
	}
	s.Channels = slices.Sorted(slices.Values(s.Channels))
	if !slices.Contains([]string{"", inDatabase, inFile}, s.Checkpoint.Store) {
		mistake("checkpoint.store", "must be %s or %s", inDatabase, inFile)
	}
	if s.Checkpoint.JobID != "" {
		s.Checkpoint.ClientID = cmp.Or(s.Checkpoint.ClientID, workerClientID)
	}

	k, err := parseKeyspace(flow.SourceURL)
	if err != nil {
		mistake("source_url", "%v", err)
		return
	}
	if flow.InsistsOn(flow.SourceTLS) && k.address.URL.Scheme != "https" {
		mistake("source_tls", "has no effect on a connection without TLS; use %s+https", k.address.Scheme)
	}
	s.validateFor(k, mistake)
}

// Claim implements [config.Claimant].
func (s *Settings) Claim(flow *config.Flow) (key, position string) {
	k, err := parseKeyspace(flow.SourceURL)
	if err != nil || s.Checkpoint.ClientID == "" {
		return "", ""
	}
	return "checkpoint", "document _local/" + k.workerCheckpoint(s.Checkpoint, s.Channels)
}

// TracksField implements [connector.FieldTracker]. Only the id is in a deletion, and never changes.
func (s *Settings) TracksField(path string) bool { return path == "_id" }

// validateFor refuses what the kind of server lacks.
func (s *Settings) validateFor(k keyspace, mistake config.Report) {
	if s.Feed == webSocket && !k.gateway {
		mistake("feed", "%s has no websocket feed; use %s or %s", k.name, continuous, longpoll)
	}
	if len(s.Channels) > 0 && !k.couchbase {
		mistake("channels", "CouchDB has no channels; keep those documents in a database of their own, or use syncgateway:// for Sync Gateway")
	}
	if s.ActiveOnly && !k.couchbase {
		mistake("active_only", "CouchDB does not have it; ignore_delete leaves out every deletion")
	}
	if s.IgnoreRemove && !k.couchbase {
		mistake("ignore_remove", "CouchDB has no channels to be removed from; ignore_delete leaves out deletions")
	}
	shortest, usual := k.heartbeats()
	s.Heartbeat = cmp.Or(s.Heartbeat, usual)
	if s.Heartbeat < shortest || s.Heartbeat > maxHeartbeat {
		mistake("heartbeat", "must be from %s to %s on %s", shortest, maxHeartbeat, k.name)
	}
	if s.Auth.Kind() == httpapi.Bearer && !k.bearer {
		mistake("source_auth", "%s takes no bearer token; use type %s or %s", k.name, httpapi.Basic, httpapi.Session)
		return
	}
	s.Auth.Validate("source_auth", k.address, k.sessions(), mistake)
}

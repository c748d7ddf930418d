// Package couchbase reads a bucket of Couchbase Server through its Database Change Protocol (DCP).
//
// The latest state of each document is delivered at least once, and only after
// every copy of its vBucket has persisted it. A vBucket's position is saved only
// when the target has confirmed all before it.
package couchbase

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
)

// Connector makes couchbase:// and couchbases:// sources known to the loader.
func Connector() config.Connector {
	return config.Connector{Schemes: []string{plainScheme, secureScheme}, Source: func() config.Settings { return &Settings{} }}
}

// Settings are the keys that a flow from Couchbase adds.
type Settings struct {
	// Scope and Collections are what to read. Both default to _default.
	Scope       string   `yaml:"scope"`
	Collections []string `yaml:"collections"`
	// HoldUntil is persisted (the default), or replicated for a bucket that has no disk.
	HoldUntil string `yaml:"hold_until"`
	// AllowReread lets the flow start again from the beginning, although the target may then keep deleted documents.
	AllowReread bool `yaml:"allow_reread"`
	// Checkpoint is where the positions are kept. If it names no bucket, they are files in state_store.
	Checkpoint Keyspace `yaml:"checkpoint"`
	GoDCP      GoDCP    `yaml:"go_dcp"`
	// Auth takes the place of a login in the URL.
	Auth Auth `yaml:"source_auth"`

	share share
}

// Auth is a Couchbase user.
type Auth struct {
	Username string `yaml:"username"`
	Password string `yaml:"password"`
}

// Keyspace names a collection. Scope and Collection default to _default.
type Keyspace struct {
	Bucket     string `yaml:"bucket"`
	Scope      string `yaml:"scope"`
	Collection string `yaml:"collection"`
}

// GoDCP names the checkpoints of go-dcp that give the flow's first start: a file, or a group's documents.
type GoDCP struct {
	File  string `yaml:"file"`
	Group string `yaml:"group"`
	// Keyspace is where the group's are. Its bucket defaults to the source's.
	Keyspace `yaml:",inline"`
}

var (
	_ connector.SourceSettings = (*Settings)(nil)
	_ config.Claimant          = (*Settings)(nil)
	_ config.Partitioner       = (*Settings)(nil)
)

const (
	defaultName = "_default"

	persisted  = "persisted"
	replicated = "replicated"
)

var (
	bucketName     = regexp.MustCompile(`^[\w.%-]{1,100}$`)
	collectionName = regexp.MustCompile(`^[\w%-]{1,251}$`)
)

// Partition implements [config.Partitioner].
func (s *Settings) Partition(flowName string, index, count int) config.Settings {
	part := *s
	part.share = share{flowName: flowName, index: index, count: count}
	return &part
}

// Validate implements [config.Settings].
func (s *Settings) Validate(flow *config.Flow, mistake config.Report) {
	validateName("scope", &s.Scope, mistake)
	if len(s.Collections) == 0 && s.Scope != defaultName {
		mistake("collections", "is required, since only the scope %s has a default collection", defaultName)
	} else if len(s.Collections) == 0 {
		s.Collections = []string{defaultName}
	}
	s.Collections = slices.Compact(slices.Sorted(slices.Values(s.Collections)))
	for _, name := range s.Collections {
		if !collectionName.MatchString(name) {
			mistake("collections", "%q is not a collection's name; list the names alone, such as [orders, users], and set scope to their scope", name)
		}
	}
	s.HoldUntil = cmp.Or(s.HoldUntil, persisted)
	if s.HoldUntil != persisted && s.HoldUntil != replicated {
		mistake("hold_until", "must be %s or %s", persisted, replicated)
	}
	if s.share.count > groups {
		mistake("partitions", "must be at most %d for Couchbase", groups)
	}
	s.validateCheckpoint(flow, mistake)
	s.GoDCP.validate(flow, mistake)
	s.validateConnection(flow, mistake)
}

func validateName(key string, name *string, mistake config.Report) {
	*name = cmp.Or(*name, defaultName)
	if !collectionName.MatchString(*name) {
		mistake(key, "%q is not a valid name; Couchbase allows letters, digits, _, - and %%", *name)
	}
}

func (k *Keyspace) validate(key string, mistake config.Report) {
	if k.Bucket != "" && !bucketName.MatchString(k.Bucket) {
		mistake(key+".bucket", "%q is not a valid bucket name", k.Bucket)
	}
	validateName(key+".scope", &k.Scope, mistake)
	validateName(key+".collection", &k.Collection, mistake)
}

func (k Keyspace) isDefaultCollection() bool {
	return k.Scope == defaultName && k.Collection == defaultName
}

// validateCheckpoint keeps the checkpoints out of the source's bucket. A flush would
// delete them, and the flow would then take its next start for the first.
func (s *Settings) validateCheckpoint(flow *config.Flow, mistake config.Report) {
	s.Checkpoint.validate("checkpoint", mistake)
	source, _ := parseAddress(flow.SourceURL) // validateConnection reports a bad one
	rereadsAfterFlush := s.AllowReread && !flow.StartAtEnd
	switch bucket := s.Checkpoint.Bucket; {
	case bucket == "" && flow.LeaderElectionName != "":
		mistake("checkpoint.bucket", "is required in a flow with an election, since the next leader cannot read this node's files; name a bucket other than the source")
	case bucket == "" && !s.Checkpoint.isDefaultCollection():
		mistake("checkpoint.bucket", "is required with checkpoint.scope or checkpoint.collection")
	case bucket != "" && bucket == source.bucket && !rereadsAfterFlush:
		mistake("checkpoint.bucket", "must not be the source bucket: a flush would delete the checkpoints, "+
			"and the flow could not tell that the target has stale documents; name another bucket")
	}
}

func (g *GoDCP) isSet() bool { return g.Group != "" || g.File != "" }

func (g *GoDCP) validate(flow *config.Flow, mistake config.Report) {
	g.Keyspace.validate("go_dcp", mistake)
	switch {
	case g.Group == "" && (g.Bucket != "" || !g.isDefaultCollection()):
		mistake("go_dcp.group", "is required")
	case g.Group != "" && g.File != "":
		mistake("go_dcp.file", "and go_dcp.group both name checkpoints; keep one")
	case g.isSet() && flow.StartAtEnd:
		mistake("go_dcp", "and start_at_end both say where to start; keep one")
	}
}

func (s *Settings) validateConnection(flow *config.Flow, mistake config.Report) {
	at, err := parseAddress(flow.SourceURL)
	switch login := cmp.Or(s.Auth, at.login); {
	case err != nil:
		mistake("source_url", "%v", err)
		return
	case s.Auth != Auth{} && at.login != Auth{}:
		mistake("source_auth", "and source_url both hold a login; keep one")
	case login.Username == "" || login.Password == "":
		mistake("source_auth", "needs a username and a password, here or in source_url")
	}
	switch {
	case !flow.InsistsOn(flow.SourceTLS):
	case !at.secure:
		mistake("source_tls", "has no effect on a connection without TLS; use %s://", secureScheme)
	case flow.SourceTLS.Cert != "":
		mistake("source_tls.cert", "is not used with Couchbase, where the flow logs in with a password")
	}
}

// Claim implements [config.Claimant]. Partitions keep their positions under the name of the whole flow.
func (s *Settings) Claim(flow *config.Flow) (key, position string) {
	return "name", fmt.Sprintf("Couchbase checkpoint %d of flow %s on stream %s", s.share.index, cmp.Or(s.share.flowName, flow.Name), flow.Stream)
}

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
	AllowReread bool       `yaml:"allow_reread"`
	Checkpoint  Checkpoint `yaml:"checkpoint"`
	// Auth takes the place of a login in the URL.
	Auth Auth `yaml:"source_auth"`

	share share
}

// Auth is a Couchbase user.
type Auth struct {
	Username string `yaml:"username"`
	Password string `yaml:"password"`
}

// Checkpoint says where the positions are kept.
type Checkpoint struct {
	// Store is bucket (the default) or file.
	Store string `yaml:"store"`
	// Bucket, Scope and Collection default to the default collection of the source's bucket.
	Bucket     string `yaml:"bucket"`
	Scope      string `yaml:"scope"`
	Collection string `yaml:"collection"`
	// GoDCPGroup names a go-dcp group whose checkpoints, in that collection, give the flow's first start.
	GoDCPGroup string `yaml:"go_dcp_group"`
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

	inBucket = "bucket"
	inFile   = "file"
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
			mistake("collections", "%q is not a collection's name; write a list, such as [a, b], and their scope under scope", name)
		}
	}
	if s.HoldUntil = cmp.Or(s.HoldUntil, persisted); s.HoldUntil != persisted && s.HoldUntil != replicated {
		mistake("hold_until", "must be %s or %s", persisted, replicated)
	}
	if s.share.count > groups {
		mistake("partitions", "must be at most %d for Couchbase", groups)
	}
	s.Checkpoint.validate(flow, mistake)
	s.validateConnection(flow, mistake)
}

func validateName(key string, name *string, mistake config.Report) {
	if *name = cmp.Or(*name, defaultName); !collectionName.MatchString(*name) {
		mistake(key, "%q is not a name in Couchbase, which has letters, digits, _, - and %%", *name)
	}
}

func (c *Checkpoint) validate(flow *config.Flow, mistake config.Report) {
	switch c.Store = cmp.Or(c.Store, inBucket); {
	case c.Store != inBucket && c.Store != inFile:
		mistake("checkpoint.store", "must be %s or %s", inBucket, inFile)
	case c.Store == inFile && flow.LeaderElectionName != "":
		mistake("checkpoint.store", "must be %s in a flow with an election, since the next leader could not read this node's files", inBucket)
	}
	if c.Bucket != "" && !bucketName.MatchString(c.Bucket) {
		mistake("checkpoint.bucket", "%q is not a bucket's name", c.Bucket)
	}
	validateName("checkpoint.scope", &c.Scope, mistake)
	validateName("checkpoint.collection", &c.Collection, mistake)
	if c.GoDCPGroup != "" && flow.StartAtEnd {
		mistake("checkpoint.go_dcp_group", "and start_at_end both say where to start; keep one")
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

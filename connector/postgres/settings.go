// Package postgres reads the changes to PostgreSQL tables by logical replication.
//
// Changes come in commit order, at least once. The slot moves only past what
// the target has confirmed, and a flow whose slot is lost stops rather than
// leave a gap. All that a flow has to remember is kept on the server, so any
// node can take it over.
package postgres

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
)

// Connector makes postgres:// and postgresql:// sources known to the loader.
func Connector() config.Connector {
	return config.Connector{
		Schemes: []string{"postgres", "postgresql"},
		Source:  func() config.Settings { return &Settings{} },
	}
}

// Settings are the keys that a flow from PostgreSQL adds.
type Settings struct {
	// Tables are each "table", in the schema public, or "schema.table".
	Tables []string `yaml:"tables"`
	// Operations are some of insert, update, delete and truncate; all by default.
	// "read" is another way to ask for Snapshot.
	Operations []string `yaml:"operations"`
	// TableOperations gives entries of Tables their own operations, in place of Operations.
	TableOperations map[string][]string `yaml:"table_operations"`
	// Snapshot reads the existing rows first.
	Snapshot bool `yaml:"snapshot"`
	// Slot defaults to a name that is made from the site, the flow and the database.
	Slot string `yaml:"slot"`
	// Publication defaults to the slot's name. One that somebody else made is used as it is.
	Publication string `yaml:"publication"`
}

var (
	_ connector.SourceSettings = (*Settings)(nil)
	_ connector.Adder          = (*Settings)(nil)
	_ config.Claimant          = (*Settings)(nil)
)

const (
	// nameLimit is the length at which the server cuts a name short.
	nameLimit = 63
	// snapshotSuffix makes the name of the slot that marks an unfinished snapshot.
	snapshotSuffix = "_snapshot"
)

var notInSlotName = regexp.MustCompile(`[^a-z0-9_]`)

// Validate implements [config.Settings].
func (s *Settings) Validate(flow *config.Flow, mistake config.Report) {
	if _, err := parseURL(flow.SourceURL, nil); err != nil {
		mistake("source_url", "%v", err)
	}

	if len(s.Tables) == 0 {
		mistake("tables", "is required: list the tables to read, as table or schema.table")
	}
	for _, text := range s.Tables {
		if _, err := parseTableName(text); err != nil {
			mistake("tables", "%q %v", text, err)
		}
	}

	s.validateOperations(mistake)

	if limit := nameLimit - len(snapshotSuffix); notInSlotName.MatchString(s.Slot) || len(s.Slot) > limit {
		mistake("slot", "may have at most %d lower-case letters, digits and underscores", limit)
	}
	if len(s.Publication) > nameLimit || strings.ContainsRune(s.Publication, 0) {
		mistake("publication", "must be a name of at most %d bytes", nameLimit)
	}
	if s.snapshots() && flow.StartAtEnd {
		mistake("start_at_end", "contradicts snapshot, which reads the existing rows; give only one of them")
	}
}

// Claim implements [config.Claimant].
func (s *Settings) Claim(flow *config.Flow) (key, position string) {
	cfg, err := parseURL(flow.SourceURL, nil)
	if err != nil || s.Slot == "" {
		return "", ""
	}
	return "slot", fmt.Sprintf("slot %s on %s port %d", s.Slot, cfg.Host, cfg.Port)
}

// defaultSlot differs between sites, flows and databases, since a server has one set of
// slot names. It leaves out both hosts: moving either must not orphan the slot.
func defaultSlot(env connector.Env, database string) string {
	readable := notInSlotName.ReplaceAllString(strings.ToLower(env.Flow.Name+"_"+env.Flow.Stream), "_")
	return "sr_" + readable[:min(len(readable), 36)] + "_" + digest(env.Site, env.Flow.Name, env.Flow.Stream, database)[:12]
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:16])
}

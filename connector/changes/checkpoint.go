package changes

import (
	"cmp"
	"context"
	"crypto/sha1" //nolint:gosec // a name that another program has chosen, not a secret
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2/maybe"

	flowstate "github.com/streamreplicator/sr/connector/checkpoint"
)

// position is where a flow stands in its feed.
type position struct {
	since sequence
	// rewind is set during a first pass with active_only, which hides deletions.
	// It is the sequence at which that began, to read on from when it is done.
	rewind sequence
}

const start sequence = "0"

func (p position) token() string {
	if p.rewind == "" {
		return string(p.since)
	}
	return string(p.since) + "\n" + string(p.rewind)
}

func parseToken(token string) position {
	since, rewind, _ := strings.Cut(token, "\n")
	return position{sequence(since), sequence(rewind)}
}

// record is a checkpoint as it is stored, in the shape that change_stream_db reads and writes.
type record struct {
	Rev      string   `json:"_rev,omitempty"`
	ClientID string   `json:"client_id"`
	Time     int64    `json:"time"`
	Remote   sequence `json:"remote"`
	Done     bool     `json:"initial_sync_done"`
	Rewind   sequence `json:"rewind,omitempty"`
	history
}

// history is what a flow needs to refill a target that has been recreated.
type history struct {
	// First is the token of the position at which the flow first started.
	First string `json:"first,omitempty"`
	// Target names the incarnation of the stream that has the documents since then; "" for another kind of target.
	Target string `json:"target,omitempty"`
	// Destinations are the indices or topics that have them.
	Destinations flowstate.Destinations `json:"destinations,omitempty"`
}

// storedRecord is the part of a record that is read.
type storedRecord struct {
	Rev    string   `json:"_rev"`
	Remote sequence `json:"remote"`
	Rewind sequence `json:"rewind"`
	// Older is where old versions of change_stream_db kept the sequence.
	Older sequence `json:"SGs_Seq"`
	history
}

// position is empty if there is no record.
func (r storedRecord) position() position { return position{cmp.Or(r.Remote, r.Older), r.Rewind} }

func hexSum(text string) string {
	sum := sha1.Sum([]byte(text)) //nolint:gosec // see the import
	return hex.EncodeToString(sum[:])
}

// workerCheckpoint is the name that change_stream_db gives its checkpoint.
func (k keyspace) workerCheckpoint(c Checkpoint, channels []string) string {
	return "checkpoint-" + hexSum(c.ClientID+k.root+"/"+k.path+strings.Join(channels, ",")+c.JobID)
}

// checkpointName differs between sites and flows, and stays when a host is renamed.
func (s *source) checkpointName() string {
	if c := s.settings.Checkpoint; c.ClientID != "" {
		return s.workerCheckpoint(c, s.settings.Channels)
	}
	return "checkpoint-" + hexSum(s.flowName()+"\x00"+strings.Join(s.settings.Channels, ","))
}

// checkpoint loads and saves a flow's position, for one goroutine at a time.
type checkpoint struct {
	*source
	name string
	// inFile is true once the position is known to be kept in the file.
	inFile bool
	rev    string
	history
}

func (s *source) checkpoint() *checkpoint {
	return &checkpoint{source: s, name: s.checkpointName(), inFile: s.settings.Checkpoint.Store == inFile}
}

func (c *checkpoint) String() string {
	if c.inFile {
		return c.file()
	}
	return "_local/" + c.name
}

func (c *checkpoint) documentURL() string { return c.url() + "/_local/" + c.name }

// file is named for the server too, since unlike a document it does not go with the database.
func (c *checkpoint) file() string {
	return filepath.Join(c.env.StateStore, "checkpoint-"+hexSum(c.name+c.address.URL.Hostname()+"/"+c.path)+".json")
}

func (c *checkpoint) mayUseFile() bool {
	return c.settings.Checkpoint.Store != inDatabase && c.env.StateStore != ""
}

func readOnly(err error) bool {
	return hasStatus(err, http.StatusUnauthorized, http.StatusForbidden, http.StatusMethodNotAllowed)
}

// load returns an empty position if none has been saved.
func (c *checkpoint) load(ctx context.Context) (position, error) {
	if c.mayUseFile() {
		var stored storedRecord
		text, err := os.ReadFile(c.file())
		if err == nil {
			c.inFile, err = true, json.Unmarshal(text, &stored)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return position{}, fmt.Errorf("read the checkpoint %s, without which the feed is read from its start: %w", c.file(), err)
		}
		if stored.position().since != "" {
			c.history = stored.history
			return stored.position(), nil
		}
	}
	// A flow that moves to a file goes on from its document.
	stored, err := c.get(ctx)
	if err != nil && (!readOnly(err) || !c.mayUseFile()) {
		return position{}, fmt.Errorf("read the checkpoint %s: %w", c, err)
	}
	c.history = stored.history
	return stored.position(), nil
}

func (c *checkpoint) get(ctx context.Context) (stored storedRecord, err error) {
	if err := c.call(ctx, request{url: c.documentURL()}, &stored); err != nil && !hasStatus(err, http.StatusNotFound) {
		return stored, err
	}
	c.rev = stored.Rev
	return stored, nil
}

// claim is the first save of an attempt, which shows whether the account may write.
func (c *checkpoint) claim(ctx context.Context, p position) error {
	err := c.save(ctx, p)
	switch {
	case !readOnly(err):
		return err
	case !c.mayUseFile():
		return fmt.Errorf("%w; %s", err, readOnlyRemedy)
	}
	c.inFile = true
	c.env.Logger.Info("the account may not write, so the checkpoint is kept in a file", "file", c.file())
	return c.save(ctx, p)
}

const readOnlyRemedy = "for a read-only account, set state_store and keep the checkpoint in a file"

func (c *checkpoint) save(ctx context.Context, p position) error {
	r := record{
		ClientID: cmp.Or(c.settings.Checkpoint.ClientID, "sr "+c.env.Site+" "+c.env.Flow.Name),
		Time:     time.Now().Unix(), Remote: p.since, Done: p.rewind == "", Rewind: p.rewind, history: c.history,
	}
	write := c.put
	if c.inFile {
		write = c.writeFile
	}
	if err := write(ctx, r); err != nil {
		return fmt.Errorf("save the checkpoint %s: %w", c, err)
	}
	return nil
}

func (c *checkpoint) writeFile(_ context.Context, r record) error {
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(c.env.StateStore, 0o700); err != nil {
		return err
	}
	return maybe.WriteFile(c.file(), append(text, '\n'), 0o600)
}

func (c *checkpoint) put(ctx context.Context, r record) error {
	try := func() error {
		r.Rev = c.rev
		var reply revision
		err := c.call(ctx, request{method: http.MethodPut, url: c.documentURL(), body: r}, &reply)
		c.rev = cmp.Or(reply.Rev, c.rev)
		return err
	}
	// Sync Gateway wants the current revision, which is unknown after a reply was lost.
	if err := try(); !hasStatus(err, http.StatusConflict, http.StatusNotFound) {
		return err
	}
	if _, err := c.get(ctx); err != nil {
		return err
	}
	return try()
}

// leftByWorker reports whether change_stream_db, under its default client id,
// has a checkpoint in this feed that the flow could have been told to use.
//
// It is never used unasked: nothing shows that the flow's target is that
// worker's, and any other lacks the documents before it.
func (s *source) leftByWorker(ctx context.Context) bool {
	if s.settings.Checkpoint.ClientID != "" || s.env.Flow.StartAtEnd {
		return false
	}
	worker := checkpoint{source: s, name: s.workerCheckpoint(Checkpoint{ClientID: workerClientID}, s.settings.Channels)}
	stored, err := worker.get(ctx)
	return err == nil && stored.position().since != ""
}

const (
	workerNotice = "change_stream_db has a checkpoint here, but the flow has none, and reads the feed from its start"
	workerRemedy = "if the target is that worker's, go on from there with checkpoint: {client_id: " + workerClientID + "}"
)

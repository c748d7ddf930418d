package lanes

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/streamreplicator/sr/config"
)

const (
	maxConcurrency = 1024

	defaultRetryInitial = 250 * time.Millisecond
	defaultRetryMax     = 10 * time.Second

	maxBatchMessages = 100_000
	// maxBatchBytes leaves room under the 100 MiB that Elasticsearch and Kafka take in a request.
	maxBatchBytes = 64 << 20
	maxBatchWait  = 10 * time.Second
)

// Settings are the keys that every keyed target has. A connector embeds them inline.
type Settings struct {
	// At most one of KeyField, KeyHeader and KeySubjectToken replaces the source's own key.
	KeyField        string `yaml:"key_field"`
	KeyHeader       string `yaml:"key_header"`
	KeySubjectToken int    `yaml:"key_subject_token"`
	// KeyNeverChanges is the operator's word that no document ever gets another value in KeyField or KeyHeader.
	KeyNeverChanges bool `yaml:"key_never_changes"`
	// KeyWithTable puts the table's name before each key, or before none. Unless it is set,
	// the name is there only where the rows of two tables could overwrite each other.
	KeyWithTable *bool `yaml:"key_with_table"`
	// AfterField holds the key whose earlier messages a message waits for.
	AfterField string `yaml:"after_field"`
	// Concurrency is how many requests may be in flight. 1 is strictly sequential.
	Concurrency int   `yaml:"concurrency"`
	Retry       Retry `yaml:"retry"`
}

// Check fills in the defaults, of which concurrency is the connector's, and reports every mistake.
func (s *Settings) Check(flow *config.Flow, concurrency int, mistake config.Report) {
	s.key().Validate(mistake)
	if s.KeyNeverChanges && s.KeyField == "" && s.KeyHeader == "" {
		mistake("key_never_changes", "has no effect without key_field or key_header")
	}
	s.Concurrency = cmp.Or(s.Concurrency, concurrency)
	if s.Concurrency < 1 || s.Concurrency > maxConcurrency {
		mistake("concurrency", "must be from 1 to %d", maxConcurrency)
	}
	s.Retry.Check("retry", Retry{Initial: defaultRetryInitial, Max: defaultRetryMax}, mistake)
	switch {
	case s.Retry.Attempts == 0:
	case flow.OnError != config.SetAside:
		mistake("retry.attempts", "needs on_error: dead_letter, since a message that runs out of tries is set aside")
	case s.Concurrency == 1:
		mistake("retry.attempts", "needs a concurrency above 1: only other messages that get through tell a bad message from an outage")
	}
}

// PlacingFields implements [connector.Placer].
func (s *Settings) PlacingFields() (key, routing string) { return s.KeyField, "" }

func (s *Settings) key() Selector {
	return Selector{Name: "key", Field: s.KeyField, Header: s.KeyHeader, Token: s.KeySubjectToken}
}

// Retry says what is tried again, and when.
type Retry struct {
	// The wait doubles from Initial up to Max.
	Initial time.Duration `yaml:"initial"`
	Max     time.Duration `yaml:"max"`
	// Statuses are the HTTP statuses to retry, in place of 408, 429 and 5xx.
	Statuses []int `yaml:"statuses"`
	// Attempts is how often a message may fail while others are stored, before it is set aside. 0 is for ever.
	Attempts int `yaml:"attempts"`
}

// Check takes what r leaves out from inherited, and reports the mistakes under key.
func (r *Retry) Check(key string, inherited Retry, mistake config.Report) {
	// What is inherited gives way to what is stated.
	if r.Max == 0 {
		r.Max = max(inherited.Max, r.Initial)
	}
	if r.Initial == 0 {
		r.Initial = min(inherited.Initial, r.Max.Abs())
	}
	if len(r.Statuses) == 0 {
		r.Statuses = inherited.Statuses
	} else if slices.Min(r.Statuses) < 300 || slices.Max(r.Statuses) > 599 {
		mistake(key+".statuses", "must be HTTP statuses from 300 to 599")
	}
	r.Attempts = cmp.Or(r.Attempts, inherited.Attempts)
	if r.Attempts < 0 || r.Attempts == 1 {
		mistake(key+".attempts", "must be at least 2, since one failure may be the start of an outage")
	}
	if r.Initial < 0 {
		mistake(key+".initial", "cannot be negative")
	} else if r.Max < r.Initial {
		mistake(key+".max", "cannot be less than %s.initial, which is %v", key, r.Initial)
	}
}

// Covers reports whether a reply with that HTTP status is retried.
func (r *Retry) Covers(status int) bool {
	if len(r.Statuses) > 0 {
		return slices.Contains(r.Statuses, status)
	}
	return status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status/100 == 5
}

// Batch bounds a request that carries many messages.
type Batch struct {
	Messages int          `yaml:"messages"`
	Bytes    config.Bytes `yaml:"bytes"`
	// Wait is how long a batch may wait to fill. With 0 it takes what is there.
	Wait time.Duration `yaml:"wait"`
}

// Check fills in the connector's defaults, and reports every mistake under "batch".
func (b *Batch) Check(defaults Batch, mistake config.Report) {
	b.Messages = cmp.Or(b.Messages, defaults.Messages)
	if b.Messages < 1 || b.Messages > maxBatchMessages {
		mistake("batch.messages", "must be from 1 to %d", maxBatchMessages)
	}
	b.Bytes = cmp.Or(b.Bytes, defaults.Bytes)
	if b.Bytes < 1 || b.Bytes > maxBatchBytes {
		mistake("batch.bytes", "must be from 1 byte to %d MiB", maxBatchBytes>>20)
	}
	if b.Wait < 0 || b.Wait > maxBatchWait {
		mistake("batch.wait", "must be from 0 to %v", maxBatchWait)
	}
}

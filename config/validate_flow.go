package config

import (
	"cmp"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/streamreplicator/sr/internal/nats/subjects"
)

const maxReplicas = 5

// flowCheck applies the rules to one flow.
type flowCheck struct {
	*Flow
	site    *Config
	keys    []key
	mistake Report
	// unread reports whether one of these keys was given but could not be read.
	unread func(keys ...string) bool
}

func (f flowCheck) all() {
	f.names()
	f.ends()
	f.replica()
	f.selection()
	f.targetStream()
	f.mapping()
	f.amounts()
	f.refusals()
	f.sampling()
	f.election()
	f.selfFeeding()
	for _, settings := range []Settings{f.SourceSettings, f.TargetSettings} {
		if settings != nil {
			settings.Validate(f.Flow, f.mistake)
		}
	}
}

// isName reports whether text can name a stream, a consumer and a file.
func isName(text string) bool { return isWord(text) && !strings.ContainsAny(text, `.*>/\`) }

func isNamePattern(text string) bool { return text != "" && isName(strings.ReplaceAll(text, "*", "")) }

const nameRule = `must have no spaces and none of . * > / \`

func (f flowCheck) names() {
	switch {
	case f.Stream == "":
		f.mistake("stream", "is required")
	case !isNamePattern(f.Stream):
		f.mistake("stream", `must be a stream's name, of at most %d bytes with no spaces and none of . > / \`, maxName)
	}
	switch {
	case isName("SR_" + f.Name):
	case f.Name != f.site.Name:
		f.mistake("name", "%s, and at most %d bytes, since it names a consumer and a file", nameRule, maxName-len("SR_"))
	case isWord(f.Name):
		f.mistake("name", "is required here: the top-level name cannot stand in, since a flow's %s", nameRule)
	}
}

func (f flowCheck) selection() {
	if f.FilterSubject != "" && !subjects.Valid(f.FilterSubject) {
		f.mistake("filter_subject", "is not a valid subject: it must have no space or empty token, and > only at its end")
	}
	if len(f.Exclude) > 0 && !f.Discovers() && !f.unread("stream") && f.SourceSettings == nil {
		f.mistake("exclude", "needs a stream with a * in it")
	}
	for i, pattern := range f.Exclude {
		if !isNamePattern(pattern) {
			f.mistake(item("exclude", i), "must be a stream's name, in which * stands for any text")
		}
	}
}

func (f flowCheck) targetStream() {
	if f.TargetSettings != nil {
		return
	}
	switch {
	case f.Discovers() && f.TargetStream != "":
		f.mistake("target_stream", "cannot be set when stream has a *: each stream is copied under its own name")
	case f.Discovers():
	case f.TargetStream == "":
		f.TargetStream = f.Stream
	case !isName(f.TargetStream):
		f.mistake("target_stream", "%s, and at most %d bytes", nameRule, maxName)
	}
	if f.TargetReplicas < 0 || f.TargetReplicas > maxReplicas {
		f.mistake("target_replicas", "must be from 1 to %d", maxReplicas)
	}
	if f.TargetRetention != "" {
		f.TargetRetention = strings.NewReplacer("_", "", "-", "").Replace(strings.ToLower(f.TargetRetention))
		oneOf(within(f.mistake, "target_retention"), f.TargetRetention, "limits", "interest", "workqueue")
	}
}

func (f flowCheck) mapping() {
	if prefix := f.TargetSubjectPrefix; prefix != "" && !subjects.Literal(strings.Trim(prefix, ".")) {
		f.mistake("target_subject_prefix", "must be the start of a subject, with no wildcard, space or empty token")
	}
	if remove := f.TargetSubjectRemove; remove != "" && !subjects.Literal(strings.Trim(remove, ".")) && remove != "." {
		f.mistake("target_subject_remove", "must be a piece of a subject, as plain text with no wildcard or space")
	}
	if f.SourceSettings != nil || f.TargetSettings != nil {
		return
	}
	fromKind, from := subjects.Bucket(f.Stream)
	toKind, to := subjects.Bucket(cmp.Or(f.TargetStream, f.Stream))
	if fromKind == "" || toKind == "" {
		return
	}
	if fromKind != toKind {
		f.mistake("target_stream", "a KV bucket and an object store cannot be copied into each other")
		return
	}
	// Choria Stream Replicator's users renamed a bucket with these two, which now happens by itself.
	byHand := subjects.NewMapping(f.TargetSubjectPrefix, f.TargetSubjectRemove, "", "")
	if byHand.Apply(fromKind+"."+from+".>") == toKind+"."+to+".>" && from != to {
		f.TargetSubjectPrefix, f.TargetSubjectRemove = "", ""
	}
	for _, key := range f.given("target_subject_prefix", "target_subject_remove") {
		f.mistake(key, "would leave the target bucket unusable; a bucket's subjects follow target_stream by themselves")
	}
}

// amounts catches the negative values that a flow built in code can have.
func (f flowCheck) amounts() {
	for _, k := range f.keys {
		if v := reflect.ValueOf(f.Flow).Elem().FieldByIndex(k.index); v.Kind() == reflect.Int64 && v.Int() < 0 {
			f.mistake(k.name, "must not be negative")
		}
	}
	if rate := f.RateLimit; !(rate.Messages >= 0) || math.IsInf(rate.Messages, 0) || rate.Bytes < 0 {
		f.mistake("rate_limit", "must be above 0, or 0 for no limit")
	}
}

// given returns those of the keys whose values are set.
func (f flowCheck) given(keys ...string) []string {
	var set []string
	for _, k := range f.keys {
		if slices.Contains(keys, k.name) && !reflect.ValueOf(f.Flow).Elem().FieldByIndex(k.index).IsZero() {
			set = append(set, k.name)
		}
	}
	return set
}

func (f flowCheck) refusals() {
	f.OnError = cmp.Or(strings.ReplaceAll(strings.ToLower(f.OnError), "-", "_"), Hold)
	oneOf(within(f.mistake, "on_error"), f.OnError, Hold, SetAside)
	letters := f.DeadLetter
	switch {
	case letters == nil:
		if f.OnError == SetAside {
			f.mistake("dead_letter", "is required with on_error: dead_letter; give it a file or a subject")
		}
		return
	case f.OnError == Hold && !f.unread("on_error"):
		f.mistake("dead_letter", "has no effect without on_error: dead_letter")
	}
	switch mistake := within(f.mistake, "dead_letter.subject"); {
	case (letters.File == "") == (letters.Subject == ""):
		if !f.unread("dead_letter.file", "dead_letter.subject") {
			f.mistake("dead_letter", "needs exactly one of file and subject")
		}
	case letters.Subject == "":
	case f.SourceSettings != nil && f.TargetSettings != nil:
		mistake("", "needs an end that is NATS; use file")
	case f.FilterSubject != "" && f.FilterSubject != ">" && subjects.Match(f.FilterSubject, letters.Subject):
		mistake("", "matches filter_subject, so the flow would read its own dead letters")
	default:
		validatePublishSubject(mistake, letters.Subject)
	}
}

func (f flowCheck) election() {
	if f.LeaderElectionName == "" {
		return
	}
	hasOwnPlace := f.site.Election.URL != "" || f.site.Election.Server != nil
	if !hasOwnPlace && f.SourceSettings != nil && f.TargetSettings != nil {
		f.mistake("leader_election_name", "needs election.url at the top level, since neither end is NATS")
	}
	key := "SR_" + f.Name + "_" + strings.ReplaceAll(f.Stream, "*", "")
	if isName(key) && !electionKey.MatchString(key) {
		f.mistake("leader_election_name", "needs a name and a stream of only letters, digits and - _ = since they go in the election's key")
	}
}

package subjects

import (
	"slices"
	"strings"
)

// Mapping turns a source's subjects into a target's. The zero value changes nothing.
type Mapping struct {
	// fromBucket and toBucket are the heads of a renamed bucket's subjects, such as "$KV.A.".
	// A bucket that mirrors another has that one's subjects, so fromBucket may be "$KV.*.".
	fromBucket, toBucket string
	// prefix is empty or ends with a dot.
	prefix string
	// Each occurrence of remove becomes leave.
	remove, leave string
}

// NewMapping returns the mapping of a flow with these settings:
// target_subject_prefix, target_subject_remove, stream and target_stream.
func NewMapping(prefix, remove, stream, targetStream string) Mapping {
	m := Mapping{remove: remove}
	prefix = collapse(prefix)
	if prefix != "" {
		m.prefix = prefix + "."
	}
	if strings.HasPrefix(remove, ".") && strings.HasSuffix(remove, ".") {
		m.leave = "."
	}
	fromKind, from := Bucket(stream)
	toKind, to := Bucket(targetStream)
	if fromKind != "" && fromKind == toKind && from != to {
		m.fromBucket, m.toBucket = fromKind+"."+from+".", toKind+"."+to+"."
	}
	if fromKind == KeyValue && toKind == KeyValue && m.prefix == "" && remove == "" {
		m.fromBucket, m.toBucket = anyBucket, toKind+"."+to+"."
	}
	return m
}

const anyBucket = KeyValue + ".*."

// Key is the key that a subject of a KV bucket holds, whichever bucket it names. Any other subject is its own key.
func Key(subject string) string {
	if rest, ok := strings.CutPrefix(subject, KeyValue+"."); ok {
		if _, key, ok := strings.Cut(rest, "."); ok {
			return key
		}
	}
	return subject
}

// The kinds of bucket. Each is the first token of its subjects.
const (
	KeyValue    = "$KV"
	ObjectStore = "$O"
)

// Bucket tells the bucket that a stream holds, by the stream's name. The kind is "" for a plain stream.
func Bucket(stream string) (kind, name string) {
	if name, ok := strings.CutPrefix(stream, "KV_"); ok && name != "" {
		return KeyValue, name
	}
	if name, ok := strings.CutPrefix(stream, "OBJ_"); ok && name != "" {
		return ObjectStore, name
	}
	return "", ""
}

// Identity reports whether the mapping leaves every subject as it is, but for the name of a KV bucket.
func (m Mapping) Identity() bool { return m == Mapping{} || m.fromBucket == anyBucket }

// Apply maps one subject. The result is empty if nothing is left of it.
func (m Mapping) Apply(subject string) string {
	return m.removeFrom(m.prefix + m.rename(subject))
}

// Legacy is what Choria Stream Replicator made of subject. It differs from
// Apply where text between two dots is removed: that tool joined the tokens on
// either side.
func (m Mapping) Legacy(subject string) string {
	m.leave = ""
	return m.Apply(subject)
}

func (m Mapping) rename(subject string) string {
	if m.fromBucket == anyBucket && !strings.HasPrefix(subject, m.toBucket) {
		if key := Key(subject); key != subject {
			return m.toBucket + key
		}
	}
	if m.fromBucket != "" && strings.HasPrefix(subject, m.fromBucket) {
		return m.toBucket + subject[len(m.fromBucket):]
	}
	return subject
}

func (m Mapping) removeFrom(subject string) string {
	if m.remove == "" {
		return subject
	}
	return collapse(strings.ReplaceAll(subject, m.remove, m.leave))
}

// collapse drops doubled, leading and trailing dots.
func collapse(subject string) string {
	for strings.Contains(subject, "..") {
		subject = strings.ReplaceAll(subject, "..", ".")
	}
	return strings.Trim(subject, ".")
}

// beforeRemoval covers the subjects of pattern once they are renamed and prefixed.
func (m Mapping) beforeRemoval(pattern string) string {
	if m.fromBucket != "" {
		if renamed, ok := Intersect(pattern, m.fromBucket+anyTail); ok && renamed == pattern {
			pattern = m.rename(pattern)
		} else if ok {
			pattern = union(pattern, m.rename(renamed))
		}
	}
	return m.prefix + pattern
}

// Cover returns one pattern that matches Apply(s) for every s that matches
// pattern, whatever a wildcard stands for. At worst it is ">".
func (m Mapping) Cover(pattern string) string {
	pattern = m.beforeRemoval(pattern)
	if m.remove == "" {
		return pattern
	}
	tokens := strings.Split(pattern, ".")
	first := slices.IndexFunc(tokens, wild)
	if first < 0 {
		if mapped := m.removeFrom(pattern); Literal(mapped) {
			return mapped
		}
		return anyTail
	}

	// A wildcard can hold the text to remove, or the end of it, so only the
	// literal head can be relied on, and only up to a possible occurrence.
	head := strings.Join(append(tokens[:first:first], ""), ".")
	settled, open := m.settle(head)
	whole := strings.LastIndexByte(settled, '.') + 1
	kept := strings.FieldsFunc(settled[:whole], func(r rune) bool { return r == '.' })

	// ">" needs a token to match. Unless one is sure to be left, give it ours.
	tailSurvives := whole < len(settled) ||
		strings.HasSuffix(m.remove, ".") ||
		strings.HasPrefix(m.remove, ".") && !open ||
		slices.ContainsFunc(tokens[first:], m.survives)
	if !tailSurvives && len(kept) > 0 {
		kept = kept[:len(kept)-1]
	}
	if i := slices.IndexFunc(kept, wild); i >= 0 {
		kept = kept[:i]
	}
	return strings.Join(append(kept, anyTail), ".")
}

// settle removes from the head of a subject as far as no later text can change
// the result. open is true if it stopped early, at the start of a possible occurrence.
func (m Mapping) settle(head string) (settled string, open bool) {
	var out strings.Builder
	for head != "" {
		switch {
		case strings.HasPrefix(head, m.remove):
			out.WriteString(m.leave)
			head = head[len(m.remove):]
		case strings.HasPrefix(m.remove, head):
			// Where removal leaves a dot, a dot comes next either way.
			return out.String() + m.leave, true
		default:
			out.WriteByte(head[0])
			head = head[1:]
		}
	}
	return out.String(), false
}

// survives reports whether some of a pattern's token is sure to outlast removal.
func (m Mapping) survives(token string) bool {
	return !wild(token) &&
		slices.ContainsFunc([]byte(token), func(b byte) bool { return strings.IndexByte(m.remove, b) < 0 })
}

// Patterns returns the subjects for a created target to listen on: valid, and
// with no two overlapping. Unlike Cover it aims at what the settings mean, since
// a stream that listens too widely collides with its neighbours.
func (m Mapping) Patterns(sourcePatterns []string) []string {
	prefixed := make([]string, len(sourcePatterns))
	spelledOut := m.remove == ""
	for i, pattern := range sourcePatterns {
		prefixed[i] = m.beforeRemoval(pattern)
		spelledOut = spelledOut || strings.Contains(prefixed[i], m.remove)
	}
	var listen []string
	for _, pattern := range prefixed {
		if !spelledOut {
			pattern = m.widen(pattern)
		}
		pattern = m.removeFrom(pattern)
		if Valid(pattern) {
			listen = addDisjoint(listen, pattern)
		}
	}
	return listen
}

// widen serves text to remove that no pattern spells out, and so is meant to be
// found under a wildcard. It ends the pattern with ">" where the text can start.
func (m Mapping) widen(pattern string) string {
	text := collapse(m.remove)
	tokens := strings.Split(pattern, ".")
	for i := 1; i < len(tokens)-1; i++ {
		if Overlap(strings.Join(tokens[i:], "."), text+"."+anyTail) || Overlap(strings.Join(tokens[i:], "."), text) {
			return strings.Join(append(tokens[:i], anyTail), ".")
		}
	}
	return pattern
}

// addDisjoint adds pattern to a list in which none overlap, merging those that would.
func addDisjoint(list []string, pattern string) []string {
	for {
		i := slices.IndexFunc(list, func(other string) bool { return Overlap(other, pattern) })
		if i < 0 {
			return append(list, pattern)
		}
		pattern = union(list[i], pattern)
		list = slices.Delete(list, i, i+1)
	}
}

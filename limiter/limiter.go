// Package limiter finds a message's sender, and says whether to copy or skip it.
//
// A verdict depends only on the source's messages and their timestamps, so a
// backlog or a replay is sampled as live traffic was. It stays tentative until
// it is confirmed, so a failed write never costs a sender its sample.
package limiter

import (
	"cmp"
	"math"
	"math/bits"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/idtrack"
)

// Rules say how to sample.
type Rules struct {
	// One of these names the sender: a gjson path, a header, or a token from 1 (-1 is the whole subject).
	Field, Header string
	SubjectToken  int
	// Interval is how often a sender is copied. Each sender's is up to a tenth shorter, by its name.
	Interval time.Duration
	// SizeTrigger, if set, copies a message whose size differs this much from its sender's last.
	SizeTrigger int64
	// ForceField, if set, is the gjson path of a field whose value true copies the message.
	ForceField string
	// Exempt, if set, picks out messages that count as having no sender.
	Exempt func(*connector.Message) bool
}

// Verdict says whether to copy a message, and why.
type Verdict uint8

// The verdicts. All but Skip mean copy.
const (
	Skip      Verdict = iota
	Sample            // its sender is new, is due, or has changed in size
	Forced            // by the force field
	Anonymous         // it names no sender
	Untracked         // the table has no room for its sender
	Overlong          // its sender's name is over [idtrack.MaxName]
)

// Limiter samples one flow. It is safe for concurrent use.
type Limiter struct {
	rules Rules
	table *idtrack.Table

	mu sync.Mutex
	// pending[head:] are the messages that await confirmation, oldest first.
	pending []idtrack.Sighting
	head    int
	// confirmed counts the messages before head.
	confirmed uint64
	// ahead has the senders of pending messages, as they will be once all are confirmed.
	ahead     map[string]tentative
	newcomers int
}

type tentative struct {
	idtrack.Entry
	last     uint64 // the count of messages up to its last
	newcomer bool
}

// New returns a limiter that records what is confirmed in table.
func New(rules Rules, table *idtrack.Table) *Limiter {
	return &Limiter{rules: rules, table: table, ahead: map[string]tentative{}}
}

// Admit judges the next message in source order, which the source stored at the given time.
// It keeps no reference into m.
func (l *Limiter) Admit(m *connector.Message, at idtrack.Time) Verdict { return l.admit(m, at, true) }

// Pass is Admit for a message that cannot be copied, but still shows that its sender lives.
func (l *Limiter) Pass(m *connector.Message, at idtrack.Time) { l.admit(m, at, false) }

func (l *Limiter) admit(m *connector.Message, at idtrack.Time, eligible bool) Verdict {
	s := idtrack.Sighting{Name: l.rules.sender(m), At: at, Seq: m.Position.Seq, Size: uint32(min(len(m.Data), math.MaxInt32)), AfterGap: m.AfterGap}
	forced := l.rules.forced(m)

	l.mu.Lock()
	defer l.mu.Unlock()
	verdict := Anonymous
	if len(s.Name) > idtrack.MaxName {
		verdict, s.Name = Overlong, ""
	} else if s.Name != "" {
		verdict = l.judge(&s, eligible, forced)
	}
	l.pending = append(l.pending, s)
	return verdict
}

// judge completes s, and leaves it a name of its own or none.
func (l *Limiter) judge(s *idtrack.Sighting, eligible, forced bool) Verdict {
	sender, pending := l.ahead[s.Name]
	if !pending {
		var standing idtrack.Standing
		sender.Entry, standing = l.table.Lookup(*s, l.newcomers)
		switch standing {
		case idtrack.Known:
		case idtrack.Unknown:
			sender.Name, sender.newcomer = strings.Clone(s.Name), true
			l.newcomers++
		default:
			s.Name = ""
			return unsampled(standing, forced)
		}
	}
	verdict := Skip
	switch {
	case !eligible:
		s.Size = cmp.Or(sender.Size, s.Size) // a change is left for a message that can be copied
	case forced:
		verdict = Forced
	case l.rules.due(sender.Entry, *s) || l.sampledBefore(sender.Entry, *s):
		verdict = Sample
	}
	s.Name, s.Copied = sender.Name, verdict != Skip
	sender.Entry, sender.last = sender.After(*s), l.confirmed+uint64(len(l.pending)-l.head)+1
	l.ahead[s.Name] = sender
	return verdict
}

// sampledBefore reports whether s is the sender's last sample, read again. The
// verdict must be the same, since a flow also goes back when its target has lost it.
func (l *Limiter) sampledBefore(sender idtrack.Entry, s idtrack.Sighting) bool {
	return s.At == sender.Copied && s.Seq != 0 && s.Seq <= l.table.Stats().Seq
}

func unsampled(standing idtrack.Standing, forced bool) Verdict {
	switch {
	case standing == idtrack.NoRoom:
		return Untracked
	case forced:
		return Forced
	case standing == idtrack.Repeated:
		return Skip
	}
	return Sample
}

func (r *Rules) due(sender idtrack.Entry, s idtrack.Sighting) bool {
	if sender.Copied == 0 {
		return true
	}
	if s.At < sender.Seen {
		return false
	}
	if change := int64(s.Size) - int64(sender.Size); r.SizeTrigger > 0 && max(change, -change) >= r.SizeTrigger {
		return true
	}
	early, _ := bits.Mul64(uint64(r.Interval/10), xxhash.Sum64String(sender.Name))
	return s.At >= sender.Copied.Add(r.Interval-time.Duration(early))
}

// Refuse says that the oldest pending message was not copied after all, so its sender's next one is.
// It is still to be confirmed.
func (l *Limiter) Refuse() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.head == len(l.pending) {
		return
	}
	s := &l.pending[l.head]
	s.Copied, s.Refused = false, true
	if sender, pending := l.ahead[s.Name]; pending && sender.Copied == s.At {
		sender.Copied = 0
		l.ahead[s.Name] = sender
	}
}

// Confirm makes the verdicts on the oldest n pending messages final.
func (l *Limiter) Confirm(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	done := l.pending[l.head:min(l.head+n, len(l.pending))]
	l.table.Observe(done...)
	l.head += len(done)
	for _, s := range done {
		l.confirmed++
		if sender, pending := l.ahead[s.Name]; pending {
			l.settle(sender)
		}
	}
	if l.head > len(l.pending)/2 {
		l.pending, l.head = l.pending[:copy(l.pending, l.pending[l.head:])], 0
	}
}

// settle notes that one more of the sender's messages is in the table.
func (l *Limiter) settle(sender tentative) {
	if sender.newcomer {
		l.newcomers--
	}
	if sender.last == l.confirmed {
		delete(l.ahead, sender.Name)
	} else if sender.newcomer {
		sender.newcomer = false
		l.ahead[sender.Name] = sender
	}
}

// Rewind forgets every verdict that is not confirmed.
func (l *Limiter) Rewind() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending, l.head, l.newcomers = nil, 0, 0
	clear(l.ahead)
}

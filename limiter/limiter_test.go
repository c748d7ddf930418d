package limiter

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/idtrack"
)

const minute = idtrack.Time(time.Minute)

func hourly(maxSenders int) *Limiter {
	table := idtrack.NewTable(idtrack.Rules{Warn: 30 * time.Minute, Forget: time.Hour, MaxSenders: maxSenders})
	return New(Rules{Field: "sender", ForceField: "force", SizeTrigger: 100, Interval: time.Hour}, table)
}

func report(sender, rest string) *connector.Message {
	return &connector.Message{Data: fmt.Appendf(nil, `{"sender":%q%s}`, sender, rest)}
}

func padding(size int) string { return `,"facts":"` + strings.Repeat("x", size) + `"` }

func TestSender(t *testing.T) {
	m := &connector.Message{
		Subject: "data.eu.n1", Header: connector.Header{"Sender": {"h1", "h2"}},
		Data: []byte(`{"id":"a\u0062","n":7,"none":null,"node":{"fqdn":"x.y"},"raw":"` + "a\xffb" + `"}`),
	}
	for rules, want := range map[*Rules]string{
		{Field: "id"}: "ab", {Field: "n"}: "7", {Field: "node.fqdn"}: "x.y", {Field: "raw"}: `a\xffb`,
		{Field: "none"}: "", {Field: "missing"}: "",
		{Header: "Sender"}: "h1", {Header: "sender"}: "h1", {Header: "Other"}: "",
		{SubjectToken: 1}: "data", {SubjectToken: 3}: "n1", {SubjectToken: 4}: "", {SubjectToken: -1}: "data.eu.n1",
	} {
		if got := rules.sender(m); got != want {
			t.Errorf("%+v: %.20q, want %q", rules, got, want)
		}
	}
}

func TestVerdicts(t *testing.T) {
	l := hourly(2)
	for i, step := range []struct {
		at   idtrack.Time
		m    *connector.Message
		want Verdict
	}{
		{1, report("a", padding(0)), Sample},
		{2, report("a", padding(99)), Skip},
		{3, report("a", padding(199)), Sample},
		{4, report("a", padding(99)), Sample},
		{5, report("b", ""), Sample},
		{6, report("b", `,"force":false`), Skip},
		{7, report("b", `,"force":"true"`), Skip},
		{8, report("b", `,"force":1`), Skip},
		{9, report("b", `,"force":true`), Forced},
		{10, report("c", ""), Untracked},
		{11, report("c", ""), Untracked},
		{12, &connector.Message{Data: []byte("not JSON")}, Anonymous},
		{62, report("b", ""), Skip},
		{69, report("b", ""), Sample},
	} {
		if got := l.Admit(step.m, step.at*minute); got != step.want {
			t.Errorf("step %d: verdict %d, want %d", i, got, step.want)
		}
	}
}

func TestSendersSpreadOverTheLastTenthOfTheInterval(t *testing.T) {
	l := hourly(1000)
	var copies []int
	for _, at := range []idtrack.Time{0, 53, 55, 56, 57, 58, 59, 60} {
		count := 0
		for n := range 600 {
			if l.Admit(report(fmt.Sprint("n", n), ""), 1+at*minute) == Sample {
				count++
			}
		}
		copies = append(copies, count)
	}
	if copies[0] != 600 || copies[1] != 0 || slices.Min(copies[2:]) < 60 || slices.Max(copies[2:]) > 140 {
		t.Fatalf("copies by minute: %v", copies)
	}
}

func TestAFailedWriteCostsNoSample(t *testing.T) {
	l := hourly(10)
	l.Admit(report("a", ""), 1)
	l.Admit(report("b", ""), 2)
	l.Confirm(1)
	l.Rewind()
	if a, b := l.Admit(report("a", ""), 3), l.Admit(report("b", ""), 4); a != Skip || b != Sample {
		t.Fatalf("verdicts %d and %d", a, b)
	}
}

func TestOnlyAMessageThatReachedTheTargetIsASample(t *testing.T) {
	l := hourly(10)
	l.Admit(report("refused", ""), 1)
	l.Admit(report("refused", ""), 2)
	l.Pass(report("too old", ""), 3)
	l.Admit(report("grew", ""), 4)
	l.Pass(report("grew", padding(200)), 5)
	l.Refuse()
	l.Confirm(1)
	for _, confirmed := range []int{4, 0} {
		for _, m := range []*connector.Message{report("refused", ""), report("too old", ""), report("grew", padding(200))} {
			if verdict := l.Admit(m, 6); verdict != Sample {
				t.Errorf("%.20s: verdict %d", m.Data, verdict)
			}
		}
		l.Confirm(confirmed)
		l.Rewind()
	}
}

func TestNothingPointsIntoTheMessage(t *testing.T) {
	l, m := hourly(10), report("a", "")
	l.Admit(m, 1)
	clear(m.Data)
	l.Confirm(1)
	if verdict := l.Admit(report("a", ""), 2); verdict != Skip {
		t.Fatalf("verdict %d", verdict)
	}
}

func TestAMessageOlderThanTheTableIsCopiedUnlessItWasConfirmedBefore(t *testing.T) {
	l := hourly(10)
	at := func(seq uint64, at idtrack.Time) Verdict {
		m := report("a", "")
		m.Position.Seq = seq
		defer l.Confirm(1)
		return l.Admit(m, at)
	}
	at(1, minute)
	at(2, 2*minute)
	l.table.Advance(200 * minute)
	if again, unseen := at(2, 2*minute), at(3, 3*minute); again != Skip || unseen != Sample {
		t.Fatalf("verdicts %d and %d", again, unseen)
	}
}

// However confirmations lag and attempts fail, the verdicts are those of a flow that confirms each message at once.
func TestVerdictsDoNotDependOnTiming(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.IntRange(1, 100).Draw(t, "messages")
		messages, times, want := make([]*connector.Message, count), make([]idtrack.Time, count), make([]Verdict, count)
		prompt, now := hourly(10), minute
		for i := range count {
			now += 1 + minute*idtrack.Time(rapid.SampledFrom([]int{0, 1, 5, 20, 70}).Draw(t, "gap"))
			rest := rapid.SampledFrom([]string{"", "", "", padding(200), `,"force":true`}).Draw(t, "rest")
			messages[i], times[i] = report(rapid.SampledFrom([]string{"", "a", "b", "c"}).Draw(t, "sender"), rest), now
			want[i] = prompt.Admit(messages[i], now)
			prompt.Confirm(1)
		}

		l := hourly(10)
		for next, confirmed := 0, 0; confirmed < count; {
			switch step := rapid.IntRange(0, 9).Draw(t, "step"); {
			case step < 7 && next < count:
				if got := l.Admit(messages[next], times[next]); got != want[next] {
					t.Fatalf("message %d: verdict %d, want %d", next, got, want[next])
				}
				next++
			case step < 9:
				n := next - confirmed - rapid.IntRange(0, next-confirmed).Draw(t, "left")
				l.Confirm(n)
				confirmed += n
			default:
				l.Rewind()
				next = confirmed
			}
		}
		if len(l.ahead) != 0 || l.newcomers != 0 {
			t.Fatalf("left behind: %v, %d newcomers", l.ahead, l.newcomers)
		}
	})
}

func FuzzSender(f *testing.F) {
	f.Add([]byte(`{"node":{"name":"n1"}}`), "data.n1")
	f.Add([]byte("{\"node\":{\"name\":\"\xff\\ud800"), "a.\xfe.")
	f.Fuzz(func(t *testing.T, body []byte, subject string) {
		for _, rules := range []Rules{{Field: "node.name"}, {SubjectToken: 2}} {
			if name := rules.sender(&connector.Message{Subject: subject, Data: body}); !utf8.ValidString(name) && len(name) <= idtrack.MaxName {
				t.Fatalf("%q cannot be saved", name)
			}
		}
	})
}

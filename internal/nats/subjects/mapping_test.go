package subjects

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const registration = ".choria.stream.input.registration."

func TestApply(t *testing.T) {
	for _, c := range []struct{ prefix, remove, stream, target, subject, want, legacy string }{
		{subject: "a.b", want: "a.b"},
		{prefix: "east", subject: "a.b", want: "east.a.b"},
		{prefix: "east.", subject: "a.b", want: "east.a.b"},
		{remove: "a", subject: "a.b.a.c.a", want: "b.c"},
		{remove: "_old", subject: "a_old.b", want: "a.b"},
		{prefix: "x", remove: "x.", subject: "a.x.b", want: "a.b"},
		{remove: "a", subject: "a"},
		{
			prefix: "registration.SITE", remove: registration, subject: "choria.stream.input.registration.f.q.d.n",
			want: "registration.SITE.f.q.d.n", legacy: "registration.SITEf.q.d.n",
		},
		{stream: "KV_A", target: "KV_B", subject: "$KV.A.$KV.A.k", want: "$KV.B.$KV.A.k"},
		{stream: "KV_A", target: "KV_B", subject: "$KV.MIRRORED.k", want: "$KV.B.k"},
		{stream: "KV_A", target: "KV_A", subject: "$KV.MIRRORED.k", want: "$KV.A.k"},
		{stream: "OBJ_A", target: "OBJ_B", subject: "$O.AA.M.x", want: "$O.AA.M.x"},
		{stream: "OBJ_A", target: "OBJ_B", subject: "$O.A.M.x", want: "$O.B.M.x"},
		{stream: "KV_A", target: "ARCHIVE", subject: "$KV.A.k", want: "$KV.A.k"},
	} {
		m := NewMapping(c.prefix, c.remove, c.stream, c.target)
		if c.legacy == "" {
			c.legacy = c.want
		}
		if got, legacy := m.Apply(c.subject), m.Legacy(c.subject); got != c.want || legacy != c.legacy {
			t.Errorf("%+v: got %q, and formerly %q", c, got, legacy)
		}
	}
	if !NewMapping("", "", "KV_A", "KV_A").Identity() || NewMapping("east", "", "KV_A", "KV_B").Identity() {
		t.Error("a prefix changes a key, and the name of its bucket does not")
	}
}

func TestPatternsAndCover(t *testing.T) {
	for _, c := range []struct{ prefix, remove, source, listen, cover string }{
		{"", "", "a.*.c", "a.*.c", "a.*.c"},
		{"p", "", "a.> b", "p.a.> p.b", "p.a.>"},
		{"r.SITE", registration, "choria.stream.input.registration.>", "r.SITE.>", "r.SITE.>"},
		{"r.SITE", registration, "choria.>", "r.SITE.>", "r.SITE.>"},
		{"p", "orders.", "orders.*.new", "p.*.new", "p.>"},
		{"p", ".x.", "data.>", "p.data.>", "p.data.>"},
		{"", "b", "a.*.c", "a.>", "a.>"},
		// The subject data.x becomes p.data, which p.data.> does not match.
		{"p", "x", "data.>", "p.data.>", "p.>"},
		{"", "x.", "x.a.* a.b", "a.*", "a.>"},
		{"", "x.", "x.a.*.c a.b.*", "a.*.*", "a.>"},
		{"", "a", "a.b a", "b", "b"},
	} {
		m, source := NewMapping(c.prefix, c.remove, "", ""), strings.Fields(c.source)
		if listen, cover := strings.Join(m.Patterns(source), " "), m.Cover(source[0]); listen != c.listen || cover != c.cover {
			t.Errorf("%+v: listens on %q, covered by %q", c, listen, cover)
		}
	}
	if got := NewMapping("", "", "OBJ_A", "OBJ_B").Patterns([]string{"$O.A.C.>", "$O.A.M.>"}); !slices.Equal(got, []string{"$O.B.C.>", "$O.B.M.>"}) {
		t.Errorf("a renamed store listens on %q", got)
	}
}

func drawMapping(t *rapid.T) (m Mapping, from []string) {
	prefix := strings.Join(tokens(literalTokens, 0, 2).Draw(t, "prefix"), ".")
	remove := rapid.StringMatching(`[ab.]{0,4}`).Draw(t, "remove")
	if rapid.IntRange(0, 4).Draw(t, "bucket") == 0 {
		return NewMapping(prefix, remove, "KV_a", "KV_b"), []string{"$KV", "a", "b"}
	}
	return NewMapping(prefix, remove, "", ""), literalTokens
}

// A flow finds its last copy by Cover, so one miss would mean a repeat.
func TestCoverMissesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 30 {
			m, from := drawMapping(t)
			pattern := drawPattern(t, from)
			cover := m.Cover(pattern)
			for range 10 {
				subject := drawSubject(t, pattern, from)
				if mapped := m.Apply(subject); !Valid(cover) || mapped != "" && !Match(cover, mapped) {
					t.Fatalf("%+v: %s of %s becomes %s, outside %s", m, subject, pattern, mapped, cover)
				}
			}
		}
	})
}

func TestPatternsSuitAServer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, from := drawMapping(t)
		source := []string{drawPattern(t, from), drawPattern(t, from), drawPattern(t, from)}
		listen := m.Patterns(source)
		for i, pattern := range listen {
			if !Valid(pattern) || slices.ContainsFunc(listen[:i], func(other string) bool { return Overlap(other, pattern) }) {
				t.Fatalf("%+v: %q gives %q", m, source, listen)
			}
		}
		mapped := m.Apply(drawSubject(t, source[1], from))
		if m.remove == "" && !slices.ContainsFunc(listen, func(pattern string) bool { return Match(pattern, mapped) }) {
			t.Fatalf("%+v: %q does not listen on %s", m, listen, mapped)
		}
	})
}

func BenchmarkApply(b *testing.B) {
	m := NewMapping("registration.SITE", registration, "", "")
	for b.Loop() {
		m.Apply("choria.stream.input.registration.f.q.d.n")
	}
}

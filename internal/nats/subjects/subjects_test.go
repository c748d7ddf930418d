package subjects

import (
	"maps"
	"net/url"
	"path"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"pgregory.net/rapid"
)

// Few, short and alike tokens make matches and near misses common.
var literalTokens = []string{"a", "b", "ab", "ba", "aa", "c"}

func tokens(from []string, least, most int) *rapid.Generator[[]string] {
	return rapid.SliceOfN(rapid.SampledFrom(from), least, most)
}

func drawPattern(t *rapid.T, from []string) string {
	pattern := tokens(append([]string{"*"}, from...), 1, 4).Draw(t, "pattern")
	if rapid.Bool().Draw(t, "tail") {
		pattern[len(pattern)-1] = ">"
	}
	return strings.Join(pattern, ".")
}

// drawSubject returns a subject that matches pattern.
func drawSubject(t *rapid.T, pattern string, from []string) string {
	var subject []string
	for token := range strings.SplitSeq(pattern, ".") {
		switch token {
		case "*":
			subject = append(subject, tokens(from, 1, 1).Draw(t, "token")...)
		case ">":
			subject = append(subject, tokens(from, 1, 3).Draw(t, "tail")...)
		default:
			subject = append(subject, token)
		}
	}
	return strings.Join(subject, ".")
}

func TestAgreesWithTheServer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			from := literalTokens[:2]
			a, b := drawPattern(t, from), drawPattern(t, from)
			if got, want := Overlap(a, b), server.SubjectsCollide(a, b); got != want {
				t.Fatalf("Overlap(%s, %s) = %v", a, b, got)
			}
			s := drawSubject(t, b, literalTokens[:3])
			if got, want := Match(a, s), server.SubjectMatchesFilter(s, a); got != want {
				t.Fatalf("Match(%s, %s) = %v", a, s, got)
			}
			both, ok := Intersect(a, b)
			if Match(a, s) != (ok && Match(both, s)) {
				t.Fatalf("Intersect(%s, %s) = %s is wrong about %s", a, b, both, s)
			}
			if Covers(a, b) != (both == b) {
				t.Fatalf("Covers(%s, %s) = %v, and they share %q", a, b, Covers(a, b), both)
			}
			if either := union(a, b); !Covers(either, a) || !Covers(either, b) {
				t.Fatalf("union(%s, %s) = %s", a, b, either)
			}
		}
	})
}

func TestMatchDoesNotAllocate(t *testing.T) {
	if n := testing.AllocsPerRun(10, func() { Match("a.*.c.>", "a.b.c.d.e") }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzValid(f *testing.F) {
	for _, seed := range []string{"", "a", "a.b", "a..b", ".a", "a.", ">", ">.a", "a.>", "a.*", "a*", "a>", "a b", "a\tb", "é.%"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		if Valid(s) && !server.IsValidSubject(s) || Literal(s) && !server.IsValidPublishSubject(s) {
			t.Errorf("%q passes, and the server refuses it", s)
		}
		if plain := !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' }); plain && server.IsValidSubject(s) && !Valid(s) {
			t.Errorf("%q is refused, and the server takes it", s)
		}
	})
}

func FuzzToken(f *testing.F) {
	for _, seed := range []string{"", "%", "a.b", "%2E", "*", ">", "a b\r\n", "\xff", "\u00a0", "\ufffd", "né"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		token := Token(text)
		if !Literal(token) || !server.IsValidPublishSubject(token) || strings.Contains(token, ".") {
			t.Errorf("%q gives %q, which is not one literal token", text, token)
		}
		// What can be undone is injective. Only the empty text gives a lone %.
		if back, _ := url.PathUnescape(token); back != text {
			t.Errorf("%q gives %q, which reads back as %q", text, token, back)
		}
	})
}

func TestTokenKeepsOrdinaryNames(t *testing.T) {
	for _, name := range []string{"web-01", "Order_Items", "né", "a:b/c@d"} {
		if got := Token(name); got != name {
			t.Errorf("%q became %q", name, got)
		}
	}
}

func TestMatchNameIsAGlob(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			pattern, name := rapid.StringMatching(`[ab*]{0,5}`).Draw(t, "pattern"), rapid.StringMatching(`[ab]{0,5}`).Draw(t, "name")
			if want, _ := path.Match(pattern, name); MatchName(pattern, name) != want {
				t.Fatalf("MatchName(%q, %q) = %v", pattern, name, !want)
			}
		}
	})
}

func TestOverlappingFindsEachPairOnce(t *testing.T) {
	tokens := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "ab", "a-", "*"}), 1, 3)
	pattern := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(tokens.Draw(t, "tokens"), ".") + rapid.SampledFrom([]string{"", ".>"}).Draw(t, "tail")
	})
	rapid.Check(t, func(t *rapid.T) {
		patterns := rapid.SliceOfN(pattern, 0, 12).Draw(t, "patterns")
		got, want := map[[2]int]int{}, map[[2]int]int{}
		for a, b := range Overlapping(patterns) {
			got[[2]int{min(a, b), max(a, b)}]++
		}
		for b := range patterns {
			for a := range b {
				if Overlap(patterns[a], patterns[b]) {
					want[[2]int{a, b}] = 1
				}
			}
		}
		if !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

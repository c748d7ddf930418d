// Package subjects selects NATS subjects and maps them from a source to a target.
//
// A pattern is a subject in which a whole token may be "*" (any one token) or,
// last, ">" (one token or more). Matching agrees with the server's.
package subjects

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	anyToken = "*"
	anyTail  = ">"
)

// Valid reports whether pattern is one that a server accepts.
func Valid(pattern string) bool {
	if strings.ContainsAny(pattern, " \t\n\f\r\x00") {
		return false
	}
	for {
		token, rest, more := strings.Cut(pattern, ".")
		if token == "" || token == anyTail && more {
			return false
		}
		if !more {
			return true
		}
		pattern = rest
	}
}

// Literal reports whether s is valid and has no wildcard, so that it can be published to.
func Literal(s string) bool {
	for token := range strings.SplitSeq(s, ".") {
		if wild(token) {
			return false
		}
	}
	return Valid(s)
}

func wild(token string) bool { return token == anyToken || token == anyTail }

// Match reports whether pattern selects subject. It does not allocate.
func Match(pattern, subject string) bool {
	// Most patterns are a literal stem and a tail, and this is asked of every message.
	if stem := len(pattern) - 1; strings.HasSuffix(pattern, "."+anyTail) && len(subject) > stem && subject[:stem] == pattern[:stem] {
		return true
	}
	return subject != "" && contains(pattern, subject, true)
}

// Covers reports whether outer selects every subject that inner does.
func Covers(outer, inner string) bool { return contains(outer, inner, false) }

// contains walks both token by token. In a literal inner, ">" is just a token.
func contains(outer, inner string, literal bool) bool {
	for {
		want, outerRest, outerMore := strings.Cut(outer, ".")
		if want == anyTail {
			return true
		}
		got, innerRest, innerMore := strings.Cut(inner, ".")
		if want != got && (want != anyToken || got == anyTail && !literal) {
			return false
		}
		if !outerMore || !innerMore {
			return outerMore == innerMore
		}
		outer, inner = outerRest, innerRest
	}
}

// Overlap reports whether some subject matches both patterns.
func Overlap(a, b string) bool {
	_, ok := Intersect(a, b)
	return ok
}

// Overlapping gives the indexes of each two patterns that overlap. It compares only
// those that agree up to the first wildcard, so many unlike patterns take little time.
func Overlapping(patterns []string) iter.Seq2[int, int] {
	stems, order := make([]string, len(patterns)), make([]int, len(patterns))
	for i, pattern := range patterns {
		order[i] = i
		for token := range strings.SplitSeq(pattern, ".") {
			if wild(token) {
				break
			}
			stems[i] += token + "."
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return strings.Compare(stems[a], stems[b]) })
	return func(yield func(int, int) bool) {
		for at, a := range order {
			for _, b := range order[at+1:] {
				if !strings.HasPrefix(stems[b], stems[a]) {
					break
				}
				if Overlap(patterns[a], patterns[b]) && !yield(a, b) {
					return
				}
			}
		}
	}
}

// Intersect returns the pattern of exactly the subjects that match both, if there are any.
func Intersect(a, b string) (string, bool) {
	var both []string
	for {
		x, aRest, aMore := strings.Cut(a, ".")
		y, bRest, bMore := strings.Cut(b, ".")
		switch {
		case x == anyTail:
			return strings.Join(append(both, b), "."), true
		case y == anyTail:
			return strings.Join(append(both, a), "."), true
		case aMore != bMore, x != y && x != anyToken && y != anyToken:
			return "", false
		case x == anyToken:
			both = append(both, y)
		default:
			both = append(both, x)
		}
		if !aMore {
			return strings.Join(both, "."), true
		}
		a, b = aRest, bRest
	}
}

// union returns a narrow pattern that covers both.
func union(a, b string) string {
	var either []string
	for {
		x, aRest, aMore := strings.Cut(a, ".")
		y, bRest, bMore := strings.Cut(b, ".")
		if x == anyTail || y == anyTail || aMore != bMore {
			return strings.Join(append(either, anyTail), ".")
		}
		if x != y {
			x = anyToken
		}
		either = append(either, x)
		if !aMore {
			return strings.Join(either, ".")
		}
		a, b = aRest, bRest
	}
}

// Token turns any text into one literal token, and no two texts into the same.
// Dots, wildcards, '%', spaces and what cannot be printed become %XX, byte by
// byte; the empty text becomes "%".
func Token(text string) string {
	if text == "" {
		return "%"
	}
	if !strings.ContainsFunc(text, needsEscape) {
		return text
	}
	var token strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if needsEscape(r) {
			for _, b := range []byte(text[:size]) {
				fmt.Fprintf(&token, "%%%02X", b)
			}
		} else {
			token.WriteString(text[:size])
		}
		text = text[size:]
	}
	return token.String()
}

func needsEscape(r rune) bool {
	switch r {
	case '.', '*', '>', '%', ' ', utf8.RuneError:
		return true
	}
	return !unicode.IsPrint(r)
}

// MatchName reports whether a stream's name matches a pattern in which * stands for any text.
func MatchName(pattern, name string) bool {
	head, pattern, starred := strings.Cut(pattern, "*")
	name, ok := strings.CutPrefix(name, head)
	if !starred || !ok {
		return ok && name == ""
	}
	for {
		piece, rest, more := strings.Cut(pattern, "*")
		if !more {
			return strings.HasSuffix(name, piece)
		}
		if _, name, ok = strings.Cut(name, piece); !ok {
			return false
		}
		pattern = rest
	}
}

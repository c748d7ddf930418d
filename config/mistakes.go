package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

// maxMistakes keeps the report on a file that is no configuration at all readable.
const maxMistakes = 200

// Error lists every mistake in a configuration, up to 10,000. It holds no secret.
type Error struct {
	// File is empty for a configuration built in code.
	File     string
	Mistakes []Mistake
}

// Mistake is one thing that is wrong with a configuration.
type Mistake struct {
	// Line counts from 1. It is 0 where there is no line to name.
	Line int
	// Key is a path such as "streams[0].source_url", or empty for the whole file.
	Key     string
	Problem string
}

// Error gives a line to each mistake.
func (e *Error) Error() string {
	var lines []string
	for _, m := range e.Mistakes[:min(len(e.Mistakes), maxMistakes)] {
		place := e.File
		if m.Line > 0 {
			place = strings.TrimSpace(place + " line " + strconv.Itoa(m.Line))
		}
		parts := slices.DeleteFunc([]string{place, m.Key, m.Problem}, func(part string) bool { return part == "" })
		lines = append(lines, strings.Join(parts, ": "))
	}
	switch more := len(e.Mistakes) - maxMistakes; {
	case len(e.Mistakes) >= maxFound:
		lines = append(lines, fmt.Sprintf("and at least %d more mistakes", more))
	case more > 0:
		lines = append(lines, fmt.Sprintf("and %d more mistakes", more))
	}
	return strings.Join(lines, "\n")
}

// ledger collects mistakes, and knows on which line each key stood.
type ledger struct {
	file     string
	mistakes []Mistake
	lines    map[string]int
	// unread holds the keys whose values could not be read. A rule that then
	// finds them missing would only repeat that.
	unread map[string]bool
	// told holds what has been said, so that a mistake in an anchor or a
	// partitioned flow is told once.
	told map[Mistake]bool
}

func newLedger(file string) *ledger {
	return &ledger{file: file, lines: map[string]int{}, unread: map[string]bool{}, told: map[Mistake]bool{}}
}

// add records a mistake at a known line.
func (l *ledger) add(line int, path, format string, args ...any) {
	if l.isFull() {
		return
	}
	m := Mistake{Line: line, Key: path, Problem: fmt.Sprintf(format, args...)}
	gist := m
	if line > 0 {
		gist.Key = path[strings.LastIndexByte(path, ']')+1:]
	}
	if !l.told[gist] {
		l.told[gist] = true
		l.mistakes = append(l.mistakes, m)
	}
}

// isFull reports whether so many mistakes are known that the search for more can stop.
func (l *ledger) isFull() bool { return len(l.mistakes) >= maxFound }

// under returns a Report for the keys below path. A key that is not in the file
// gets the line of the nearest block around it.
func (l *ledger) under(path string) Report {
	return func(key, format string, args ...any) {
		full, line := join(path, key), 0
		for at := full; at != ""; at = parent(at) {
			if l.unread[at] {
				return
			}
			line = cmp.Or(line, l.lines[at])
		}
		l.add(line, full, format, args...)
	}
}

// anyUnread reports whether one of these keys below path was given but could not be read.
func (l *ledger) anyUnread(path string, keys ...string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return l.unread[join(path, key)] })
}

func (l *ledger) err() error {
	if len(l.mistakes) == 0 {
		return nil
	}
	slices.SortStableFunc(l.mistakes, func(a, b Mistake) int { return cmp.Compare(a.Line, b.Line) })
	return &Error{File: l.file, Mistakes: l.mistakes}
}

// within narrows a Report to the keys of one block.
func within(mistake Report, block string) Report {
	return func(key, format string, args ...any) { mistake(join(block, key), format, args...) }
}

func join(path, key string) string {
	if path == "" || key == "" {
		return path + key
	}
	return path + "." + key
}

func item(path string, i int) string { return path + "[" + strconv.Itoa(i) + "]" }

func parent(path string) string { return path[:max(strings.LastIndexAny(path, ".["), 0)] }

var (
	harmlessValue = regexp.MustCompile(`^[\pL\pN _.,*>$%{}+/-]{0,80}$`)
	harmlessKey   = regexp.MustCompile(`^[\pL\pN _.<-]{0,60}`)
)

// quote shows a value in a mistake, unless it could be a URL or a line that ran on into a secret.
func quote(value string) string {
	if !harmlessValue.MatchString(value) {
		return "the value"
	}
	return strconv.Quote(value)
}

// showKey cuts a key short where a missing space may have joined a value to it.
func showKey(key string) string {
	if shown := harmlessKey.FindString(key); shown != key {
		return shown + "..."
	}
	return key
}

// nearest returns the known word that is spelled most like word, and whether
// it is so close that word is probably a slip.
func nearest(word string, known []string) (best string, slip bool) {
	word = strings.ToLower(harmlessKey.FindString(word))
	least := 0
	for _, candidate := range known {
		distance := 2 * levenshtein.ComputeDistance(word, candidate)
		// "filter" is nearer to "filter_subject" than to any key of its own length, and "creds" to "credentials".
		if len(word) > 3 && strings.Contains(candidate, strings.TrimSuffix(word, "s")) {
			distance = min(distance, 3)
		}
		if best == "" || distance < least {
			best, least = candidate, distance
		}
	}
	return best, best != "" && least/2 <= max(2, len(word)/3) && least/2 < len(word)
}

// suggest words the nearest spelling, to end a mistake.
func suggest(word string, known []string) string {
	best, slip := nearest(word, known)
	if slip {
		return "did you mean " + best + "?"
	}
	return "the nearest is " + best
}

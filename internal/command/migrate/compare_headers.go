package migrate

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// The names in docs/headers.md, spelled out again here. See compare.go for why.
const (
	plainFirstLine = "NATS/1.0"
	sourceName     = "Choria-SR-Source"
	copyName       = "SR-Copy"
	idName         = "Nats-Msg-Id"
	sourcedName    = "Nats-Stream-Source"
	movedIDName    = "Choria-SR-Msg-Id"
	inertPrefix    = "Choria-SR-Orig-"
)

// mayBeLeftOut reports whether a header was only for the write that it came with.
func mayBeLeftOut(name string) bool {
	return name == "Nats-Request-Info" || name == "Nats-Required-Api-Level" || hasAnyPrefix(name, "Nats-Expected-", "Nats-Batch-", "Nats-Trace-")
}

// inertName is the other name that a header may have in a copy, or its own.
func inertName(name string) string {
	switch name {
	case idName:
		return movedIDName
	case "Nats-TTL", "Nats-Rollup", "Nats-Incr", "Nats-Counter-Sources", sourcedName,
		"Nats-Stream", "Nats-Subject", "Nats-Sequence", "Nats-Time-Stamp", "Nats-Last-Sequence", "Nats-Num-Pending":
		return inertPrefix + name
	}
	if strings.HasPrefix(name, "Nats-Schedule") {
		return inertPrefix + name
	}
	return name
}

// isRenamed reports whether a name is one that inertName gives.
func isRenamed(name string) bool { return name == movedIDName || strings.HasPrefix(name, inertPrefix) }

// isReserved reports whether a name belongs to the server or to a replicator.
func isReserved(name string) bool { return hasAnyPrefix(name, "Nats-", "Choria-SR-", "SR-") }

// splitBlock gives a header block's first line and its other lines. It gives the plain first line for no block.
func splitBlock(block []byte) (first string, lines []string) {
	if len(block) == 0 {
		return plainFirstLine, nil
	}
	lines = strings.Split(strings.TrimSuffix(string(block), "\r\n\r\n"), "\r\n")
	return lines[0], lines[1:]
}

// headerDifference says how a copy's header block is not what the flow makes of the original's, or gives "".
func (p *pair) headerDifference(original, copied []byte, how making) string {
	if how == restored {
		if !bytes.Equal(original, copied) {
			return "the headers differ"
		}
		return ""
	}
	wantFirst, want := splitBlock(original)
	haveFirst, have := splitBlock(copied)
	have = p.withoutAdded(have, want, how)
	if wantFirst == haveFirst && slices.Equal(inertLines(want), inertLines(have)) {
		return ""
	}

	ignore := func(string) bool { return false }
	switch how {
	case bare: // it may have had no room for the longer names
		ignore = isRenamed
	case byOldTool:
		ignore = isReserved
	}
	named := namedDifference(linesByName(wantFirst, want, ignore), linesByName(haveFirst, have, ignore))
	if how == verbatim {
		return cmp.Or(named, "the headers differ in their order or their bytes")
	}
	return named // it may have been through a client library's map
}

// withoutAdded takes out of a copy's lines those that the flow added.
func (p *pair) withoutAdded(copied, original []string, how making) []string {
	last := func(name string) int {
		for i, line := range slices.Backward(copied) {
			if rest, ok := strings.CutPrefix(line, name); ok && strings.HasPrefix(rest, ":") {
				return i
			}
		}
		return -1
	}
	if i := last(idName); i >= 0 && !slices.Contains(original, copied[i]) {
		if id := strings.TrimSpace(copied[i][len(idName)+1:]); p.names.MadeID(id) || p.replays.MadeID(id) {
			copied = slices.Delete(copied, i, i+1)
		}
	}
	for _, name := range []string{copyName, sourceName} {
		if i := last(name); i >= 0 && how != bare {
			copied = slices.Delete(copied, i, i+1)
		}
	}
	return copied
}

// inertLines gives lines in a form that is the same whatever the target lets a header do.
func inertLines(lines []string) (inert []string) {
	for _, line := range lines {
		name, _, hasColon := strings.Cut(line, ":")
		switch {
		case !hasColon:
			inert = append(inert, line)
		case mayBeLeftOut(name):
		case inertName(name) == name:
			inert = append(inert, line)
		default:
			inert = append(inert, inertName(name)+line[len(name):])
		}
	}
	return inert
}

func byName(block []byte, ignore func(name string) bool) map[string][]string {
	first, lines := splitBlock(block)
	return linesByName(first, lines, ignore)
}

// linesByName gives the inert headers as a client library would show them.
func linesByName(first string, lines []string, ignore func(name string) bool) map[string][]string {
	named := map[string][]string{}
	for _, line := range inertLines(lines) {
		name, value, _ := strings.Cut(line, ":")
		if unescaped, err := url.PathUnescape(name); err == nil { // the first release escaped what libraries refuse
			name = unescaped
		}
		if name != "" && !ignore(name) {
			named[name] = append(named[name], strings.TrimSpace(value))
		}
	}
	code, description, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(first, plainFirstLine)), " ")
	if code != "" {
		named["Status"] = append(named["Status"], code)
	}
	if description != "" {
		named["Description"] = append(named["Description"], description)
	}
	for name, values := range named {
		if isRenamed(name) {
			slices.Sort(values) // two headers may have become this one, in either order
		}
	}
	return named
}

func namedDifference(want, have map[string][]string) string {
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if !slices.Equal(want[name], have[name]) {
			return fmt.Sprintf("the header %s differs", strings.TrimPrefix(name, inertPrefix))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(have)) {
		if want[name] == nil {
			return fmt.Sprintf("the header %s was added", strings.TrimPrefix(name, inertPrefix))
		}
	}
	return ""
}

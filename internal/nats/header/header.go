// Package header reads and writes a message's header block as the bytes that it is on the wire.
//
// A server stores any block that it is given. Lines are found here as the server finds them,
// so one that no client library can parse loses nothing.
package header

import (
	"bytes"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
)

// A block is Start, a line for each header, and End. A status may stand in the first line.
const (
	Start = version + End
	End   = "\r\n"

	version = "NATS/1.0"
)

// Framed reports whether a block starts and ends as the protocol says, so that lines can be added to it.
func Framed(block []byte) bool {
	return bytes.HasPrefix(block, []byte(version)) && bytes.HasSuffix(block, []byte(End+End))
}

// FirstLine is the start of a block, with its line end.
func FirstLine(block []byte) []byte {
	end := bytes.Index(block, []byte(End))
	if end < 0 {
		return block
	}
	return block[:end+len(End)]
}

// Lines gives the lines between a block's first line and its end, without their line ends.
func Lines(block []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		rest := bytes.TrimSuffix(block[len(FirstLine(block)):], []byte(End))
		for len(rest) > 0 {
			var line []byte
			line, rest, _ = bytes.Cut(rest, []byte(End))
			if !yield(line) {
				return
			}
		}
	}
}

// Split parts a line at its colon. A line without one is all name.
func Split(line []byte) (name, value []byte, hasColon bool) {
	name, value, hasColon = bytes.Cut(line, []byte(":"))
	return name, bytes.TrimLeft(value, " \t"), hasColon
}

// Values gives each value of a header, in order. Names are case-sensitive.
func Values(block []byte, name string) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for from := 0; name != ""; {
			found := bytes.Index(block[from:], []byte(name))
			if found < 0 {
				return
			}
			start := from + found
			from = start + len(name)
			startsLine := bytes.HasSuffix(block[:start], []byte(End))
			if !startsLine || !bytes.HasPrefix(block[from:], []byte(":")) {
				continue
			}
			value, _, _ := bytes.Cut(block[from+1:], []byte(End))
			if !yield(bytes.TrimLeft(value, " \t")) {
				return
			}
		}
	}
}

// Get is the first value of a header, which is the one that a server acts on, or "".
func Get(block []byte, name string) string {
	for value := range Values(block, name) {
		return string(value)
	}
	return ""
}

// Last is the last value of a header, or nil.
func Last(block []byte, name string) (last []byte) {
	for value := range Values(block, name) {
		last = value
	}
	return last
}

// Status reads the first line of a block, in which a server's own messages have a code such as 404.
func Status(block []byte) (code, description string) {
	rest, ok := bytes.CutPrefix(FirstLine(block), []byte(version+" "))
	if !ok {
		return "", ""
	}
	code, description, _ = strings.Cut(strings.TrimSpace(string(rest)), " ")
	return code, description
}

// Decode gives the headers by name, as client libraries do. A line with no colon is a name with an empty value.
func Decode(block []byte) map[string][]string {
	if len(block) == 0 {
		return nil
	}
	decoded := map[string][]string{}
	for line := range Lines(block) {
		if name, value, _ := Split(line); len(name) > 0 {
			decoded[string(name)] = append(decoded[string(name)], string(value))
		}
	}
	code, description := Status(block)
	if code != "" {
		decoded["Status"] = append(decoded["Status"], code)
	}
	if description != "" {
		decoded["Description"] = append(decoded["Description"], description)
	}
	return decoded
}

// Encode makes a block of headers, sorted by name; nil if there are none.
func Encode(headers map[string][]string) []byte {
	if len(headers) == 0 {
		return nil
	}
	block := []byte(Start)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		for _, value := range headers[name] {
			block = AppendLine(block, EscapeName(name), value)
		}
	}
	return append(block, End...)
}

// AppendLine appends one header. A line break in the value becomes a space, so that it cannot start another.
func AppendLine(block []byte, name, value string) []byte {
	block = append(append(block, name...), ": "...)
	for _, c := range []byte(value) {
		if c == '\r' || c == '\n' {
			c = ' '
		}
		block = append(block, c)
	}
	return append(block, End...)
}

// LineSize is what [AppendLine] adds.
func LineSize(name string, valueSize int) int { return len(name) + len(": ") + valueSize + len(End) }

// EscapeName percent-encodes the bytes that client libraries do not allow in a name.
func EscapeName(name string) string {
	escaped := make([]byte, 0, len(name))
	for _, c := range []byte(name) {
		if c < '!' || c > '~' || strings.IndexByte(`"()/,:;<=>?@[\]{}`, c) >= 0 {
			escaped = fmt.Appendf(escaped, "%%%02X", c)
		} else {
			escaped = append(escaped, c)
		}
	}
	return string(escaped)
}

package fill

import "bytes"

// sourceLine starts the header in which a stream with sources notes where a message came from. Its fields are
// the origin, its sequence, a filter, a transform, the first subject and, from 2.15, the origin's identity.
const (
	sourceLine     = "\r\nNats-Stream-Source:"
	fieldsBeforeID = 5
)

// appendWithoutOriginID drops that identity. An origin that has been restored has another, so the server would take all of it again.
func appendWithoutOriginID(to, header []byte) []byte {
	_, rest, _ := bytes.Cut(header, []byte(sourceLine))
	value, _, _ := bytes.Cut(rest, []byte("\r\n"))
	lineEnd := len(header) - len(rest) + len(value)
	id := bytes.TrimLeft(value, " ")
	for range fieldsBeforeID {
		var found bool
		if _, id, found = bytes.Cut(id, []byte(" ")); !found {
			return append(to, header...)
		}
	}
	return append(append(to, header[:lineEnd-len(id)-1]...), header[lineEnd:]...)
}

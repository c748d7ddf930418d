package fill

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// sourceLine starts the header in which a stream with sources notes where a message came from. Its fields are
// the origin, its sequence, a filter, a transform, the first subject and, from 2.15, the origin's identity.
const (
	sourceLine     = "\r\nNats-Stream-Source:"
	fieldsBeforeID = 5
)

// placesFile is where a server from 2.15 on keeps its place in each origin, for when the messages that show it are gone.
const placesFile = "sources.db"

// origins carries over how far a stream with sources has got in each. They go by the keys that a server gives them.
type origins struct {
	// places are what the source reports. They account for all its messages before sequence validBefore.
	places      map[string]uint64
	validBefore uint64
	// shown are the places in the latest messages.
	shown map[string]uint64

	header, key []byte
}

// origin is an entry of a stream's sources, in its configuration or in its info.
type origin struct {
	Name     string
	Seq      uint64
	Filter   string                      `json:"filter_subject"`
	Mappings []js.SubjectTransformConfig `json:"subject_transforms"`
	External *js.ExternalStream
	// Consumer is only in the configuration.
	Consumer *struct{ Name string }
}

func (o origin) key() string {
	name := o.Name
	if o.External != nil {
		name += ":" + shortHash(o.External.APIPrefix)
	}
	if o.Consumer != nil {
		name += ":C=" + shortHash(o.Consumer.Name)
	}
	if len(o.Mappings) == 0 {
		return name + " " + cmp.Or(o.Filter, ">") + " >"
	}
	var from, to []string
	for _, m := range o.Mappings {
		from, to = append(from, cmp.Or(m.Source, ">")), append(to, cmp.Or(m.Destination, ">"))
	}
	return name + " " + strings.Join(from, "\f") + " " + strings.Join(to, "\f")
}

// shortHash is how a server abbreviates a part of a key.
func shortHash(text string) string {
	const digits, length = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz", 8
	sum := sha256.Sum256([]byte(text))
	for i := range length {
		sum[i] = digits[int(sum[i])%len(digits)]
	}
	return string(sum[:length])
}

// readOrigins asks for the places of a stream whose last sequence was known to be last.
func readOrigins(ctx context.Context, stream jsapi.Stream, last uint64) (*origins, error) {
	reply, err := stream.Conn.Ask(ctx, "$JS.API.STREAM.INFO."+stream.Name, nil)
	if err != nil {
		return nil, err
	}
	info, err := jsapi.Decode[struct {
		Config  struct{ Sources []origin }
		Sources []origin
	}](reply)
	if err != nil {
		return nil, err
	}
	reported := map[string]uint64{}
	for _, o := range info.Sources {
		if twin, ok := reported[o.key()]; !ok || o.Seq < twin { // of two that look alike here, the lower skips nothing
			reported[o.key()] = o.Seq
		}
	}
	found := &origins{places: map[string]uint64{}, validBefore: last + 1, shown: map[string]uint64{}}
	for _, o := range info.Config.Sources {
		key := o.key()
		o.Consumer = nil
		found.places[key] = reported[o.key()]
	}
	return found, nil
}

// carry notes the place in a header, and gives the header without the origin's identity.
// An origin that has been restored has another, so a server would take all of it again.
func (o *origins) carry(header []byte) []byte {
	_, rest, _ := bytes.Cut(header, []byte(sourceLine))
	value, _, _ := bytes.Cut(rest, []byte("\r\n"))
	lineEnd := len(header) - len(rest) + len(value)
	fields := bytes.SplitN(bytes.TrimLeft(value, " "), []byte(" "), fieldsBeforeID+1)
	if len(fields) >= 4 {
		o.key = fmt.Appendf(o.key[:0], "%s %s %s", fields[0], fields[2], fields[3])
		if _, isConfigured := o.places[string(o.key)]; isConfigured {
			o.shown[string(o.key)], _ = strconv.ParseUint(string(fields[1]), 10, 64) // 0 shows nothing
		}
	}
	if len(fields) <= fieldsBeforeID {
		return header
	}
	idStart := lineEnd - len(fields[fieldsBeforeID]) - len(" ")
	o.header = append(append(o.header[:0], header[:idStart]...), header[lineEnd:]...)
	return o.header
}

// encode gives the content of placesFile: a version, a count and validBefore, then each key, place and empty identity.
func (o *origins) encode() []byte {
	b := binary.LittleEndian.AppendUint64([]byte{1}, uint64(len(o.places)))
	b = binary.LittleEndian.AppendUint64(b, o.validBefore)
	for key, place := range o.places {
		b = append(binary.AppendUvarint(b, uint64(len(key))), key...)
		b = append(binary.AppendUvarint(b, place), 0)
	}
	return b
}

// checkShown fails if a stream that has only its messages to go by would take some from an origin again.
func (o *origins) checkShown() error {
	for key, place := range o.places {
		if o.shown[key] < place {
			name, _, _ := strings.Cut(key, " ")
			return fmt.Errorf("the stream no longer holds its latest message from %s, and would take that again: "+
				"only file storage on nats-server 2.15 can be given its place there", name)
		}
	}
	return nil
}

// warnUnshown is all that can be done for a source that does not report its places.
func (o *origins) warnUnshown(log *slog.Logger) {
	for key := range o.places {
		if o.shown[key] == 0 {
			name, _, _ := strings.Cut(key, " ")
			log.Warn("the stream holds no message from one of its sources, so it will read that from the start, as its own server would after a restart", "origin", name)
		}
	}
}

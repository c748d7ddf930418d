package kafka

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

// The headers that every record gets.
const (
	// IDHeader is the same on each repeat of a record, and differs from any other's.
	IDHeader = "Choria-SR-Id"
	// SubjectHeader holds the message's subject, unless the key does.
	SubjectHeader = "Choria-SR-Subject"
)

const (
	// recordFraming is more than a batch and a record need around their content,
	// with the two headers' names and an id; headerFraming is that for a header.
	recordFraming = 512
	headerFraming = 10
	// tombstoneSuffix tells a tombstone's id from that of the deletion's own record.
	tombstoneSuffix = "-tombstone"
)

// records turns messages into Kafka records. It does not change once made.
type records struct {
	origin     connector.Origin
	keys       *lanes.Keys
	topics     *lanes.Chooser
	tombstones bool
	sourceTime bool
	maxBytes   int
	headers    []kgo.RecordHeader
	// fixedBytes is what every record needs besides the message's own content.
	fixedBytes int
}

func newRecords(s *Settings, origin connector.Origin) *records {
	r := &records{
		origin: origin, keys: s.Keys(origin, nil), topics: s.Topic.Chooser("topic"), tombstones: *s.Tombstones,
		maxBytes: int(s.MaxMessageBytes), fixedBytes: recordFraming, sourceTime: s.Timestamp == SourceTime,
	}
	for _, name := range slices.Sorted(maps.Keys(s.Headers)) {
		r.headers = append(r.headers, kgo.RecordHeader{Key: name, Value: []byte(s.Headers[name])})
		r.fixedBytes += len(name) + len(s.Headers[name]) + headerFraming
	}
	return r
}

// admit refuses what the client would fail by itself, since it would then send the key's next record regardless.
func (r *records) admit(item *lanes.Item) error {
	item.Shares = true
	topic, err := r.topics.Choose(item.Message)
	if err != nil {
		return err
	}
	if item.Route != nil {
		if err := legalTopic(topic); err != nil {
			return err
		}
	}
	size := r.fixedBytes + len(r.keys.Key(item)) + len(item.Data) + len(item.Subject) + len(item.ID)
	for name, values := range item.Header {
		for _, value := range values {
			size += len(name) + len(value) + headerFraming
		}
	}
	if size > r.maxBytes {
		return fmt.Errorf("the record is too large: it takes up to %d bytes, and max_message_bytes is %d", size, r.maxBytes)
	}
	return nil
}

// sheet is the memory of one flush's records, used again for the next.
type sheet struct {
	records []kgo.Record
	headers []kgo.RecordHeader
	text    []byte
}

func (s *sheet) reset() {
	clear(s.records)
	clear(s.headers)
	*s = sheet{s.records[:0], s.headers[:0], s.text[:0]}
}

// bytes returns a copy of text that lasts until reset. It is never nil, which Kafka tells from empty.
func (s *sheet) bytes(text string) []byte {
	if text == "" {
		return []byte{}
	}
	start := len(s.text)
	s.text = append(s.text, text...)
	return slices.Clip(s.text[start:])
}

// id is like bytes, for the item's id.
func (s *sheet) id(origin connector.Origin, item *lanes.Item) []byte {
	start := len(s.text)
	s.text = origin.AppendID(s.text, item.Message)
	return slices.Clip(s.text[start:])
}

// add appends the records of an admitted item to s: one, except for a deletion.
func (r *records) add(s *sheet, item *lanes.Item, topic string, now time.Time) {
	record := kgo.Record{Topic: topic, Key: s.bytes(r.keys.Key(item)), Timestamp: now}
	if r.sourceTime && item.Time.UnixMilli() > 0 { // Kafka has no time before 1970
		record.Timestamp = item.Time
	}
	id := s.id(r.origin, item)
	deletion := item.Op == connector.Delete
	if !deletion || len(item.Data) > 0 {
		record.Value = item.Data
		if record.Value == nil {
			record.Value = []byte{}
		}
		record.Headers = r.addHeaders(s, item, id)
		s.records = append(s.records, record)
		if deletion {
			id = append(id, tombstoneSuffix...)
		}
	}
	if deletion && r.tombstones {
		record.Value, record.Headers = nil, r.addHeaders(s, item, id)
		s.records = append(s.records, record)
	}
}

func (r *records) addHeaders(s *sheet, item *lanes.Item, id []byte) []kgo.RecordHeader {
	start := len(s.headers)
	for name, values := range item.Header {
		// A publisher must not be able to pass its message off as a repeat of another.
		if name == IDHeader || name == SubjectHeader {
			continue
		}
		for _, value := range values {
			s.headers = append(s.headers, kgo.RecordHeader{Key: name, Value: s.bytes(value)})
		}
	}
	s.headers = append(s.headers, r.headers...)
	if item.Subject != item.Lane && item.Subject != "" {
		s.headers = append(s.headers, kgo.RecordHeader{Key: SubjectHeader, Value: s.bytes(item.Subject)})
	}
	s.headers = append(s.headers, kgo.RecordHeader{Key: IDHeader, Value: id})
	return slices.Clip(s.headers[start:])
}

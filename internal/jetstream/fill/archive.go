package fill

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"strings"
)

// An archive is its magic, then entries: the stream's state, the consumers, the messages, and an empty one.
// An entry is five varints (name length, time, sequence, header length, body length), then the name, header and body.
const (
	archiveMagic   = "NATSARC1"
	stateEntry     = "state.json"
	consumerPrefix = "consumers/"
	entryNumbers   = 5
)

// archiveEncoder writes a stream as an archive.
type archiveEncoder struct {
	w     io.Writer
	start []byte
}

func newArchiveEncoder(w io.Writer) *archiveEncoder { return &archiveEncoder{w: w} }

func (*archiveEncoder) wantsConsumersFirst() bool { return true }

func (e *archiveEncoder) begin(held extent, consumers []consumer) error {
	if _, err := io.WriteString(e.w, archiveMagic); err != nil {
		return err
	}
	held.Consumers = len(consumers)
	text, _ := json.Marshal(held) // it has only numbers
	err := e.add(&message{subject: []byte(stateEntry), body: text})
	for i := 0; i < len(consumers) && err == nil; i++ {
		if text, err = json.Marshal(consumers[i]); err == nil {
			err = e.add(&message{subject: []byte(consumerPrefix + consumers[i].name), body: text})
		}
	}
	return err
}

func (e *archiveEncoder) add(m *message) error {
	b := binary.AppendUvarint(e.start[:0], uint64(len(m.subject)))
	b = binary.AppendVarint(b, m.time)
	b = binary.AppendUvarint(b, m.seq)
	b = binary.AppendUvarint(b, uint64(len(m.header)))
	b = binary.AppendUvarint(b, uint64(len(m.body)))
	e.start = append(append(b, m.subject...), m.header...)
	if _, err := e.w.Write(e.start); err != nil {
		return err
	}
	_, err := e.w.Write(m.body)
	return err
}

func (e *archiveEncoder) end([]consumer, []byte) error { return e.add(&message{}) }

// archiveDecoder reads an archive: first its head, then its messages.
type archiveDecoder struct{ in input }

func (d *archiveDecoder) head() (held extent, consumers []consumer, err error) {
	magic, err := d.in.take(uint64(len(archiveMagic)))
	if err != nil {
		return held, nil, err
	}
	if string(magic) != archiveMagic {
		return held, nil, fmt.Errorf("%w: it is no archive", errDamaged)
	}
	var entry message
	if err := d.next(&entry); err != nil {
		return held, nil, err
	}
	if string(entry.subject) != stateEntry || json.Unmarshal(entry.body, &held) != nil {
		return held, nil, fmt.Errorf("%w: it does not start with the stream's state", errDamaged)
	}
	for range held.Consumers {
		if err := d.next(&entry); err != nil {
			return held, nil, err
		}
		name, ok := strings.CutPrefix(string(entry.subject), consumerPrefix)
		c := consumer{name: name}
		if !ok || json.Unmarshal(entry.body, &c) != nil {
			return held, nil, fmt.Errorf("%w: %q is no consumer", errDamaged, entry.subject)
		}
		consumers = append(consumers, c)
	}
	return held, consumers, nil
}

func (d *archiveDecoder) messages(visit func(*message) error) error {
	var m message
	for {
		switch err := d.next(&m); {
		case err != nil:
			return err
		case m.seq == 0 && len(m.subject) == 0:
			return nil
		case m.seq == 0:
			return fmt.Errorf("%w: %q is no message", errDamaged, m.subject)
		}
		if err := visit(&m); err != nil {
			return err
		}
	}
}

func (d *archiveDecoder) next(m *message) error {
	var numbers [entryNumbers]uint64
	for i := 0; i < entryNumbers; {
		number, size := binary.Uvarint(d.in.unread)
		switch {
		case size < 0:
			return errDamaged
		case size == 0:
			if err := d.in.refill(uint64(len(d.in.unread) + 1)); err != nil {
				return err
			}
		default:
			numbers[i], d.in.unread = number, d.in.unread[size:]
			i++
		}
	}
	subject, header, body := numbers[0], numbers[3], numbers[4]
	if max(subject, header, body) > maxEntry {
		return errDamaged
	}
	data, err := d.in.take(subject + header + body)
	if err != nil {
		return err
	}
	m.time = int64(numbers[1]>>1) ^ -int64(numbers[1]&1) // a signed varint has its sign in the lowest bit
	m.seq = numbers[2]
	m.subject, m.header, m.body = data[:subject], data[subject:subject+header], data[subject+header:]
	return nil
}

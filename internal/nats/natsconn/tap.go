package natsconn

import (
	"bytes"
	"errors"
	"io"
	"strconv"
	"sync"
)

// nats.go gives a message's headers only as a map, which loses their order and every line that
// it cannot parse, and costs more than all the rest of a copy. So the messages of raw
// subscriptions are taken out of the byte stream here, and nats.go sees what is left.

const (
	readSize = 256 << 10
	// maxLine is far more than a server ever puts on a line.
	maxLine = 16 << 20
	// rawPrefix starts the id of a raw subscription. Those of nats.go are numbers.
	rawPrefix = 'r'
)

var errNotNATS = errors.New("the peer does not speak the NATS protocol")

// Delivery is a message as it was on the wire. Its bytes are valid only during the call that gets it.
type Delivery struct{ Subject, Reply, Header, Body []byte }

// tap splits what a server sends between raw subscriptions and nats.go.
type tap struct {
	mu        sync.Mutex
	receivers map[string]func(*Delivery)
	lastID    uint64

	// The rest belongs to the goroutine that reads.
	buffer []byte
	// parsed bytes of the buffer have been dealt with, and need is the size of the frame that follows, if that is known.
	parsed, need int
	passed       bytes.Buffer
	delivery     Delivery
}

func (t *tap) add(receive func(*Delivery)) (id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.receivers == nil {
		t.receivers = map[string]func(*Delivery){}
	}
	t.lastID++
	id = string(rawPrefix) + strconv.FormatUint(t.lastID, 36)
	t.receivers[id] = receive
	return id
}

func (t *tap) remove(id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.receivers, id)
}

// read fills p with the next bytes that are for nats.go, and delivers the raw messages before them.
func (t *tap) read(from io.Reader, p []byte) (int, error) {
	for t.passed.Len() == 0 {
		t.makeRoom()
		n, err := from.Read(t.buffer[len(t.buffer):cap(t.buffer)])
		t.buffer = t.buffer[:len(t.buffer)+n]
		if err := t.parse(); err != nil {
			return 0, err
		}
		if err != nil && t.passed.Len() == 0 {
			return 0, err
		}
	}
	return t.passed.Read(p)
}

// makeRoom moves an unfinished frame to the front of a buffer that can hold all of it.
func (t *tap) makeRoom() {
	rest := t.buffer[t.parsed:]
	size := max(readSize, t.need)
	if t.need == 0 {
		size = max(size, 2*len(rest))
	}
	switch {
	case cap(t.buffer) < size, cap(t.buffer) > 8*size:
		t.buffer = append(make([]byte, 0, size), rest...)
	case t.parsed > 0:
		t.buffer = append(t.buffer[:0], rest...)
	}
	t.parsed = 0
}

// parse deals with every whole frame in the buffer.
func (t *tap) parse() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		rest := t.buffer[t.parsed:]
		lineEnd := bytes.IndexByte(rest, '\n') + 1
		if lineEnd == 0 {
			t.need = 0
			if len(rest) > maxLine {
				return errNotNATS
			}
			return nil
		}
		line, ok := parseLine(rest[:lineEnd])
		if !ok {
			return errNotNATS
		}
		t.need = lineEnd
		if line.id != nil {
			t.need += line.size + len("\r\n")
		}
		if len(rest) < t.need {
			return nil
		}
		if line.id != nil && string(rest[t.need-2:t.need]) != "\r\n" {
			return errNotNATS
		}
		t.parsed += t.need
		if len(line.id) == 0 || line.id[0] != rawPrefix {
			t.passed.Write(rest[:t.need])
		} else if receive := t.receivers[string(line.id)]; receive != nil {
			payload := rest[lineEnd : lineEnd+line.size]
			t.delivery = Delivery{Subject: line.subject, Reply: line.reply, Header: payload[:line.headerSize], Body: payload[line.headerSize:]}
			receive(&t.delivery)
		}
	}
}

// messageLine is "MSG <subject> <id> [reply] <size>", or "HMSG" with the header's size before the last.
type messageLine struct {
	subject, id, reply []byte
	headerSize, size   int
}

// parseLine gives the zero value for a line that starts no message.
func parseLine(text []byte) (line messageLine, ok bool) {
	args, hasHeader := bytes.CutPrefix(text, []byte("HMSG "))
	if !hasHeader {
		if args, ok = bytes.CutPrefix(text, []byte("MSG ")); !ok {
			return line, true
		}
	}
	args, line.size = cutSize(bytes.TrimSuffix(args, []byte("\r\n")))
	if hasHeader {
		args, line.headerSize = cutSize(args)
	}
	line.subject, args, ok = bytes.Cut(args, []byte(" "))
	line.id, line.reply, _ = bytes.Cut(args, []byte(" "))
	return line, ok && len(line.id) > 0 && line.headerSize >= 0 && line.headerSize <= line.size
}

// cutSize takes the last field off a line. The size is -1 unless that is a number of at most nine digits.
func cutSize(args []byte) (rest []byte, size int) {
	space := bytes.LastIndexByte(args, ' ')
	digits := args[space+1:]
	if space < 0 || len(digits) == 0 || len(digits) > 9 {
		return nil, -1
	}
	for _, c := range digits {
		if c < '0' || c > '9' {
			return nil, -1
		}
		size = size*10 + int(c-'0')
	}
	return args[:space], size
}

package election

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// holderHeader is "<process id> <term>", and on a release only the id. A write without it is another program's.
	holderHeader    = "Choria-SR-Holder"
	operationHeader = "KV-Operation"
)

// holder is what a key says. The zero value is a key that its holder released, or that was never there.
type holder struct {
	taken bool
	// removed marks a key that has expired, or was deleted by someone who may not be its holder.
	removed bool
	host    string
	node    string // empty for another program
	term    uint64 // 0 in a key that has been handed to node, which has yet to claim it
}

// deleted reports whether a message in the bucket marks its key as gone.
func deleted(h nats.Header) bool {
	return h.Get(operationHeader) != "" || h.Get(jetstream.MarkerReasonHeader) != ""
}

func decodeHolder(msg *nats.Msg) holder {
	if deleted(msg.Header) {
		return holder{removed: msg.Header.Get(holderHeader) == ""}
	}
	h := holder{taken: true, host: string(msg.Data)}
	node, text, _ := strings.Cut(msg.Header.Get(holderHeader), " ")
	if term, err := strconv.ParseUint(text, 10, 64); err == nil {
		h.node, h.term = node, term
	}
	return h
}

// encode returns the message that makes a key say h. writer is the id of the process that sends it.
func (h holder) encode(writer string) *nats.Msg {
	if !h.taken {
		return &nats.Msg{Header: nats.Header{operationHeader: {"DEL"}, holderHeader: {writer}}}
	}
	return &nats.Msg{
		Header: nats.Header{holderHeader: {h.node + " " + strconv.FormatUint(h.term, 10)}},
		Data:   []byte(h.host),
	}
}

// beat is the value of a presence key.
type beat struct {
	Host  string        `json:"host"`
	Lease time.Duration `json:"lease"`
	// Sent counts from the sender's start, and means nothing to anyone else.
	Sent time.Duration `json:"sent"`
	// Blind says that the sender has no working watch, and would not notice a key handed to it.
	Blind bool `json:"blind,omitempty"`
	// Wants holds the digests of the keys that the sender would take.
	Wants []byte `json:"wants"`
	// Spare holds those of keys that it gave up a while ago, and would try again if no other can do better.
	Spare []byte `json:"spare,omitempty"`
}

func decodeBeat(data []byte) (beat, error) {
	var b beat
	if err := json.Unmarshal(data, &b); err != nil {
		return beat{}, err
	}
	if b.Lease <= 0 || len(b.Wants)%digestSize != 0 {
		return beat{}, errors.New("not a presence record")
	}
	return b, nil
}

// A digest stands for a key in a beat. A collision costs no more than a key
// that is offered to a process which turns it down.
type digest uint32

const digestSize = 4

func digestOf(key string) digest { return digest(crc32.ChecksumIEEE([]byte(key))) }

func (d digest) appendTo(wants []byte) []byte { return binary.BigEndian.AppendUint32(wants, uint32(d)) }

func digestSet(wants []byte) map[digest]bool {
	set := make(map[digest]bool, len(wants)/digestSize)
	for ; len(wants) >= digestSize; wants = wants[digestSize:] {
		set[digest(binary.BigEndian.Uint32(wants))] = true
	}
	return set
}

package fill

import (
	"archive/tar"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"io"
	"time"

	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

const (
	// blockSize is what a server gives a bucket's blocks. A longer message gets a block to itself.
	blockSize = 4 << 20
	// blockSpan bounds the sequences of a block, since a server indexes the missing ones too.
	blockSpan = 1 << 18
)

// The names in a tar of blocks.
const (
	configFile    = "meta.inf"
	checksumFile  = "meta.sum"
	stateFile     = "o.dat"
	consumersDir  = "obs/"
	blockFileName = "msgs/%d.blk"
)

// blockEncoder writes a stream as the files of a file store.
type blockEncoder struct {
	files  *tar.Writer
	stream string
	config json.RawMessage
	// last is the stream's last sequence, and added that of its last message so far.
	last, added uint64

	block   []byte
	index   int
	summary blockSummary
	sum     hash.Hash64
}

func newBlockEncoder(w io.Writer, stream string, config json.RawMessage) *blockEncoder {
	return &blockEncoder{files: tar.NewWriter(w), stream: stream, config: config}
}

func (*blockEncoder) wantsConsumersFirst() bool { return false }

func (e *blockEncoder) begin(held extent, _ []consumer) error {
	e.last = held.LastSeq
	e.block = make([]byte, 0, min(held.Bytes, blockSize))
	return e.file(checksumFile, nil) // which shows the server the format at once, and is written again at the end
}

func (e *blockEncoder) add(m *message) error {
	size := recordSize(m)
	if size > maxRecord || len(m.subject) > maxSubject {
		return fmt.Errorf("message %d is too large for file storage: %d bytes, with a subject of %d", m.seq, size, len(m.subject))
	}
	if len(e.block)+size > blockSize || m.seq-e.summary.first >= blockSpan {
		if err := e.endBlock(); err != nil {
			return err
		}
	}
	e.append(m)
	e.added = m.seq
	return nil
}

func (e *blockEncoder) append(m *message) {
	if len(e.block) == 0 {
		e.index++
		e.summary, e.sum = blockSummary{}, blockChecksum(e.stream, e.index)
	}
	e.summary.add(m)
	e.block = appendRecord(e.block, m, e.sum)
}

func (e *blockEncoder) endBlock() error {
	if len(e.block) == 0 {
		return nil
	}
	err := e.file(fmt.Sprintf(blockFileName, e.index), e.block)
	if summary := e.summary.encode(e.block); err == nil && summary != nil {
		err = e.file(fmt.Sprintf(summaryFileName, e.index), summary)
	}
	e.block = e.block[:0]
	return err
}

func (e *blockEncoder) end(consumers []consumer, places []byte) error {
	if err := e.endBlock(); err != nil {
		return err
	}
	if e.added < e.last { // a tombstone in a block of its own is how a server keeps a last sequence
		e.append(&message{seq: e.last | tombstone, time: time.Now().UnixNano()})
		if err := e.endBlock(); err != nil {
			return err
		}
	}
	if places != nil {
		if err := e.file(placesFile, places); err != nil {
			return err
		}
	}
	for _, c := range consumers {
		dir := consumersDir + c.name + "/"
		if err := e.describe(dir, e.stream+"/"+c.name, c.Config, c.name); err != nil {
			return err
		}
		if err := e.file(dir+stateFile, c.State.encode()); err != nil {
			return err
		}
	}
	// The stream's own description comes last, so that a tar which is cut short makes no stream.
	if err := e.describe("", e.stream, e.config, ""); err != nil {
		return err
	}
	return e.files.Close()
}

// describe writes a configuration and its checksum. Without that, a server drops the stream or consumer when it next starts.
func (e *blockEncoder) describe(dir, key string, config json.RawMessage, consumer string) error {
	var fields jsapi.RawConfig
	if err := json.Unmarshal(config, &fields); err != nil {
		return err
	}
	fields.Set("Created", time.Now().UTC())
	if consumer != "" {
		fields.Set("Name", consumer)
	}
	text, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	sum := newChecksum(key)
	sum.Write(text)
	if err := e.file(dir+checksumFile, hex.AppendEncode(nil, sum.Sum(nil))); err != nil {
		return err
	}
	return e.file(dir+configFile, text)
}

func (e *blockEncoder) file(name string, content []byte) error {
	if err := e.files.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err := e.files.Write(content)
	return err
}

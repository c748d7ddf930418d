package postgres

import (
	"bytes"
	"encoding/binary"
	"time"

	"github.com/jackc/pglogrepl"
)

// postgresEpoch is the start of the year 2000, in microseconds of Unix time.
const postgresEpoch = 946_684_800_000_000

// fields reads one pgoutput message in place, where pglogrepl would allocate
// for every column. Past the end it gives zeros, and sets short.
type fields struct {
	rest  []byte
	short bool
}

func (f *fields) bytes(n int) []byte {
	if n < 0 || n > len(f.rest) {
		f.rest, f.short = nil, true
		return nil
	}
	taken := f.rest[:n]
	f.rest = f.rest[n:]
	return taken
}

func (f *fields) number(size int) uint64 {
	var padded [8]byte
	copy(padded[8-size:], f.bytes(size))
	return binary.BigEndian.Uint64(padded[:])
}

func (f *fields) byte() byte         { return byte(f.number(1)) }
func (f *fields) count() int         { return int(f.number(2)) }
func (f *fields) uint32() uint32     { return uint32(f.number(4)) }
func (f *fields) lsn() pglogrepl.LSN { return pglogrepl.LSN(f.number(8)) }
func (f *fields) time() time.Time    { return time.UnixMicro(int64(f.number(8)) + postgresEpoch) }

func (f *fields) string() string {
	text := f.bytes(bytes.IndexByte(f.rest, 0))
	f.bytes(1)
	return string(text)
}

// row reads a tuple of that many columns into buffer.
func (f *fields) row(buffer []value, columns int) []value {
	row := buffer[:0]
	f.short = f.count() != columns || f.short
	for len(row) < columns && !f.short {
		v := value{state: f.byte()}
		if v.state == present {
			v.text = f.bytes(int(f.uint32()))
		} else if v.state != null && v.state != unchanged {
			f.short = true
		}
		row = append(row, v)
	}
	return row
}

// beginning returns where the transaction commits that message begins, if it begins one.
func beginning(message []byte) (commit pglogrepl.LSN, begins bool) {
	if len(message) == 0 || pglogrepl.MessageType(message[0]) != pglogrepl.MessageTypeBegin {
		return 0, false
	}
	f := fields{rest: message[1:]}
	return f.lsn(), true
}

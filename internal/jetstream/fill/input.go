package fill

import (
	"errors"
	"io"
)

const (
	readSize = 64 << 10
	// maxEntry is more than the largest message that a server takes.
	maxEntry = 128 << 20
)

// input gives a reader's bytes in pieces of any size. Each is valid until the next call.
type input struct {
	from   io.Reader
	buffer []byte
	unread []byte
}

// peek gives the next size bytes, and leaves them unread.
func (in *input) peek(size uint64) ([]byte, error) {
	if size > uint64(len(in.unread)) {
		if err := in.refill(size); err != nil {
			return nil, err
		}
	}
	return in.unread[:size], nil
}

func (in *input) take(size uint64) ([]byte, error) {
	piece, err := in.peek(size)
	in.unread = in.unread[len(piece):]
	return piece, err
}

// refill grows the buffer only as bytes arrive, so a damaged length costs no memory.
func (in *input) refill(size uint64) error {
	if size > maxEntry {
		return errDamaged
	}
	held := append(in.buffer[:0], in.unread...)
	var err error
	for len(held) < int(size) && err == nil {
		if len(held) == cap(held) {
			held = append(make([]byte, 0, max(readSize, min(2*len(held), int(size)))), held...)
		}
		var n int
		n, err = in.from.Read(held[len(held):cap(held)])
		held = held[:len(held)+n]
	}
	in.buffer, in.unread = held, held
	switch {
	case len(held) >= int(size):
		return nil
	case errors.Is(err, io.EOF):
		return io.ErrUnexpectedEOF
	}
	return err
}

package streamread

// Payloads of up to smallPayload bytes share allocations of up to payloadSlab.
const (
	smallPayload = 2 << 10
	payloadSlab  = 32 << 10
)

// payloads copies messages out of the connection's buffer.
type payloads struct {
	free []byte
	// reused takes the payloads while it has room.
	reused ring
}

// keep copies a message's header and body. waiting is how many messages follow, so that an idle feed stays small.
func (p *payloads) keep(seq uint64, header, body []byte, waiting uint64) (keptHeader, keptBody []byte) {
	size := len(header) + len(body)
	kept := p.reused.lend(seq, size)
	if kept == nil {
		kept = p.allocate(size, waiting)
	}
	kept = append(append(kept, header...), body...)
	if len(header) == 0 {
		return nil, kept
	}
	return kept[:len(header):len(header)], kept[len(header):]
}

func (p *payloads) allocate(size int, waiting uint64) (kept []byte) {
	if size > smallPayload {
		return make([]byte, 0, size)
	}
	if len(p.free) < size {
		p.free = make([]byte, min(uint64(size)*(min(waiting, payloadSlab)+1), payloadSlab))
	}
	kept, p.free = p.free[:0:size], p.free[size:]
	return kept
}

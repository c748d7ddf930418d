package streamread

import "bytes"

// delivery is the metadata in a delivery's reply subject.
type delivery struct {
	seq, dseq, waiting uint64
	nanos              int64
}

// parseDelivery reads "$JS.ACK.[<domain>.<account>.]<stream>.<consumer>.<count>.<seq>.<dseq>.<time>.<waiting>[.…]".
func parseDelivery(reply []byte) (d delivery, ok bool) {
	const short, long = 9, 11
	tokens := bytes.Count(reply, []byte(".")) + 1
	if !bytes.HasPrefix(reply, []byte("$JS.ACK.")) || tokens != short && tokens < long {
		return d, false
	}
	for ; tokens > long; tokens-- {
		reply = reply[:bytes.LastIndexByte(reply, '.')]
	}
	var numbers [4]uint64
	end := len(reply)
	for i := range numbers {
		start := bytes.LastIndexByte(reply[:end], '.') + 1
		if start == end {
			return d, false
		}
		for _, c := range reply[start:end] {
			c -= '0'
			if c > 9 {
				return d, false
			}
			numbers[i] = numbers[i]*10 + uint64(c)
		}
		end = start - 1
	}
	return delivery{waiting: numbers[0], nanos: int64(numbers[1]), dseq: numbers[2], seq: numbers[3]}, true
}

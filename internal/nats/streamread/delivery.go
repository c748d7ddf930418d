package streamread

import "strings"

// delivery is the metadata in a delivery's reply subject.
type delivery struct {
	seq, dseq, waiting uint64
	nanos              int64
}

// parseDelivery reads "$JS.ACK.[<domain>.<account>.]<stream>.<consumer>.<count>.<seq>.<dseq>.<time>.<waiting>[.…]".
func parseDelivery(reply string) (d delivery, ok bool) {
	const short, long = 9, 11
	tokens := strings.Count(reply, ".") + 1
	if !strings.HasPrefix(reply, "$JS.ACK.") || tokens != short && tokens < long {
		return d, false
	}
	for ; tokens > long; tokens-- {
		reply = reply[:strings.LastIndexByte(reply, '.')]
	}
	var numbers [4]uint64
	end := len(reply)
	for i := range numbers {
		start := strings.LastIndexByte(reply[:end], '.') + 1
		if start == end {
			return d, false
		}
		for _, c := range []byte(reply[start:end]) {
			if c -= '0'; c > 9 {
				return d, false
			}
			numbers[i] = numbers[i]*10 + uint64(c)
		}
		end = start - 1
	}
	return delivery{waiting: numbers[0], nanos: int64(numbers[1]), dseq: numbers[2], seq: numbers[3]}, true
}

package changes

import (
	"io"
	"testing"
	"testing/synctest"
	"time"
)

// slowReply gives count pieces of size bytes, each after a millisecond.
type slowReply struct{ count, size int }

func (r *slowReply) Read(p []byte) (int, error) {
	if r.count--; r.count < 0 {
		return 0, io.EOF
	}
	time.Sleep(time.Millisecond)
	return min(len(p), r.size), nil
}

func TestOnlyALongTrickleIsGathered(t *testing.T) {
	for reply, wantPauses := range map[slowReply]bool{
		{count: 10, size: 1500}:      false, // a few changes
		{count: 100, size: 32 << 10}: false, // as fast as it can be decompressed
		{count: 100, size: 1500}:     true,
	} {
		synctest.Test(t, func(t *testing.T) {
			began, reading := time.Now(), reply
			text, err := io.ReadAll(inBursts(&reading))
			paused := time.Since(began) > time.Duration(reply.count)*time.Millisecond
			if err != nil || len(text) != reply.count*reply.size || paused != wantPauses {
				t.Errorf("%+v: %d bytes in %s, %v", reply, len(text), time.Since(began), err)
			}
		})
	}
}

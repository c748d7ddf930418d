package driver

import (
	"testing"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

func FuzzChangeMark(f *testing.F) {
	f.Add("abcdefg 17")
	f.Add("abc.efg 1")
	f.Add("abc\refg 1")
	f.Fuzz(func(t *testing.T, mark string) {
		block := "NATS/1.0\r\nNats-Msg-Id: flow-1\r\n" + provenance.ChangeHeader + ": " + mark + "\r\n\r\n"
		fence := ChangeFence{Identity: "flow"}
		if c := fence.copyOf(&connector.Message{RawHeader: []byte(block)}); c != nil && !subjects.Valid("inbox."+c.BatchID) {
			t.Errorf("the batch %q cannot go into a subject", c.BatchID)
		}
	})
}

package couchbase

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/klauspost/compress/snappy"

	"github.com/streamreplicator/sr/connector"
)

// textStore holds the same checkpoint for every group.
type textStore struct {
	store
	text []byte
}

func (s textStore) read(context.Context, int) ([]byte, error) { return s.text, nil }

func FuzzCheckpoint(f *testing.F) {
	f.Add(`{"v":1,"collections":[0,8],"positions":{"3":{"uuid":"77","seqno":5,"snapshot_end":9,"version":4}},"first":{"3":{"seqno":2}},"sending":true}`)
	f.Add(`{"v":1,"positions":{}}`)
	f.Add(`{"v":2,"positions":[]}`)
	f.Fuzz(func(t *testing.T, text string) {
		saved, err := readCheckpoint(t.Context(), textStore{text: append([]byte{}, text...)}, 0)
		if err != nil {
			if !errors.Is(err, connector.ErrFatal) {
				t.Errorf("a damaged checkpoint would be tried again: %v", err)
			}
			return
		}
		saved.raiseVersion(3, 1)
		saved.rewind(usedTarget)
		again, err := readCheckpoint(t.Context(), textStore{text: saved.encode()}, 0)
		if err != nil || !bytes.Equal(again.encode(), saved.encode()) {
			t.Errorf("%s became %s: %v", saved.encode(), again.encode(), err)
		}
	})
}

func FuzzGoDCPCheckpoint(f *testing.F) {
	f.Add([]byte(`{"bucketUuid":"b","checkpoint":{"vbuuid":7,"seqno":5,"snapshot":{"startSeqno":0,"endSeqno":9}}}`))
	f.Add([]byte(`{"checkpoint":{"seqno":5,"snapshot":{"startSeqno":6,"endSeqno":2}}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		at, _ := parseGoDCP(text, "b")
		if at.SnapshotStart > at.Seqno || at.Seqno > at.SnapshotEnd || at.Settled != 0 && at.Settled <= at.Seqno {
			t.Errorf("a server would refuse %+v", at)
		}
	})
}

func FuzzValue(f *testing.F) {
	const compressed, attributes = uint8(memd.DatatypeFlagCompressed), uint8(memd.DatatypeFlagXattrs)
	f.Add(attributes, []byte("\x00\x00\x00\x02ab{}"))
	f.Add(compressed, snappy.Encode(nil, []byte(`{"a":1}`)))
	f.Add(compressed, binary.AppendUvarint(nil, 1<<30))
	f.Add(uint8(0), make([]byte, 10_000))
	f.Fuzz(func(t *testing.T, datatype uint8, value []byte) {
		size := bodySize(datatype, value)
		if size > 64*len(value) {
			t.Fatalf("%d bytes would take %d", len(value), size)
		}
		if body, _ := bodyOf(datatype, value); len(body) > size {
			t.Errorf("the body has %d bytes, and the budget was asked for %d", len(body), size)
		}
		packed := snappy.Encode(nil, append([]byte("\x00\x00\x00\x02ab"), value...))
		if body, err := bodyOf(compressed|attributes, packed); err != nil || !bytes.Equal(body, value) {
			t.Errorf("%q became %q: %v", value, body, err)
		}
	})
}

func FuzzChangeID(f *testing.F) {
	f.Add("1023_17_16f0a0c0de00-2")
	f.Fuzz(func(t *testing.T, text string) {
		id, ok := parseChangeID(text)
		if again, readable := parseChangeID(id.String()); ok && (!readable || again != id) {
			t.Errorf("%v became %v", id, again)
		}
	})
}

func FuzzParseAddress(f *testing.F) {
	f.Add("couchbases://", "@a:11207,[::1]/bucket")
	f.Add("couchbase://", "@a:8091/b/")
	f.Fuzz(func(t *testing.T, before, after string) {
		const password = "hunter2"
		at, err := parseAddress(before + "user:" + password + after)
		if err != nil && strings.Contains(err.Error(), password) {
			t.Errorf("the error shows the password: %v", err)
		}
		if err == nil && (len(at.hosts) == 0 || at.bucket == "") {
			t.Errorf("accepted %+v", at)
		}
	})
}

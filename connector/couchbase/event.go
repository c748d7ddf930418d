package couchbase

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/klauspost/compress/snappy"

	"github.com/streamreplicator/sr/connector"
)

// connectorPrefix begins the keys of checkpoints: those of every flow, and go-dcp's.
const connectorPrefix = "_connector:"

// event is what a stream says about one sequence number.
type event struct {
	seqno, snapshotStart, snapshotEnd uint64
	// key is "" unless it is about a document for the target.
	key        string
	collection uint32
	op         connector.Op
	cas        uint64
	body       []byte
	// weight is what it holds of the reader's budget.
	weight int64
}

// isBookkeeping reports whether a key is that of a checkpoint, a transaction record or Sync Gateway's metadata.
func isBookkeeping(key string) bool {
	return strings.HasPrefix(key, connectorPrefix) || strings.HasPrefix(key, "_txn:") || strings.HasPrefix(key, "_sync:")
}

// bodySize is the most that bodyOf returns.
func bodySize(datatype uint8, value []byte) int {
	if memd.DatatypeFlag(datatype)&memd.DatatypeFlagCompressed == 0 {
		return len(value)
	}
	size, _ := decodedSize(value) // bodyOf reports a damaged one
	return size
}

// decodedSize refuses a length that Snappy cannot reach, so that a damaged one costs no memory.
func decodedSize(compressed []byte) (int, error) {
	const mostGrowth = 22 // three bytes stand for at most 64
	size, err := snappy.DecodedLen(compressed)
	if err != nil || size/mostGrowth > len(compressed) {
		return 0, snappy.ErrCorrupt
	}
	return size, nil
}

func decompress(value []byte) ([]byte, error) {
	if _, err := decodedSize(value); err != nil {
		return nil, err
	}
	return snappy.Decode(nil, value)
}

// bodyOf decompresses a value, and cuts off its extended attributes.
func bodyOf(datatype uint8, value []byte) (_ []byte, err error) {
	if memd.DatatypeFlag(datatype)&memd.DatatypeFlagCompressed != 0 && len(value) > 0 {
		if value, err = decompress(value); err != nil {
			return nil, fmt.Errorf("decompress it: %w", err)
		}
	}
	if memd.DatatypeFlag(datatype)&memd.DatatypeFlagXattrs == 0 {
		return value, nil
	}
	if len(value) < 4 || uint64(binary.BigEndian.Uint32(value)) > uint64(len(value)-4) {
		return nil, errors.New("its extended attributes are damaged")
	}
	return value[4+binary.BigEndian.Uint32(value):], nil
}

// A version is a time in milliseconds, above 18 bits that rise within the
// millisecond. Those two parts are what an Elasticsearch version is made of.
const (
	withinMilliBits = 18
	// A CAS is a time in nanoseconds, whose low bits are a counter. A millisecond has at most 16 of its ticks.
	casCounterBits = 16
	counterBits    = withinMilliBits - 4
)

// versionAfter is the version of a change with this CAS. It is above the vBucket's
// previous one even if the CAS is not, as when it came from another cluster.
func versionAfter(previous, cas uint64) uint64 {
	counter := cas % (1 << casCounterBits)
	nanos := cas - counter
	millis, tick := nanos/1e6, nanos%1e6>>casCounterBits
	return max(millis<<withinMilliBits|tick<<counterBits|min(counter, 1<<counterBits-1), previous+1)
}

// versionAt is above the version of any CAS up to t.
func versionAt(t time.Time) uint64 { return uint64(t.UnixMilli()+1) << withinMilliBits }

func timeOf(version uint64) time.Time { return time.UnixMilli(int64(version >> withinMilliBits)) }

// changeID names a change. It has the CAS, since a sequence number is used again after a rollback.
type changeID struct {
	vbucket    int
	seqno, cas uint64
}

func (c changeID) String() string {
	id := strconv.AppendInt(make([]byte, 0, 48), int64(c.vbucket), 10)
	id = strconv.AppendUint(append(id, '_'), c.seqno, 10)
	return string(strconv.AppendUint(append(id, '_'), c.cas, 16))
}

// parseChangeID ignores what follows the id, such as the number of a part.
func parseChangeID(id string) (_ changeID, ok bool) {
	id, _, _ = strings.Cut(id, "-")
	vbucketText, rest, _ := strings.Cut(id, "_")
	seqnoText, casText, _ := strings.Cut(rest, "_")
	vbucket, vbucketErr := strconv.ParseUint(vbucketText, 10, 16)
	seqno, seqnoErr := strconv.ParseUint(seqnoText, 10, 64)
	cas, casErr := strconv.ParseUint(casText, 16, 64)
	return changeID{int(vbucket), seqno, cas}, errors.Join(vbucketErr, seqnoErr, casErr) == nil
}

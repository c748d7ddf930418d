package postgres

import (
	"cmp"
	"regexp"
	"strconv"
	"time"

	"github.com/jackc/pglogrepl"
)

// A change's ID is "<commit>-<stamp>-<number>": where its transaction commits, and
// its number there, since a row's own LSN is neither unique nor ordered. The stamp
// is from the commit's time, and tells apart what a restored server puts in one place.

func appendIDPrefix(dst []byte, commit pglogrepl.LSN, at time.Time) []byte {
	dst = append(strconv.AppendUint(dst, uint64(commit), 16), '-')
	return append(strconv.AppendInt(dst, at.UnixMicro()&(1<<25-1), 32), '-')
}

// place is how far into the log a target is. The zero value is before every change.
type place struct {
	commit pglogrepl.LSN
	// idPrefix is that of the transaction, of which the target has the first changes.
	idPrefix string
	changes  uint64
}

var idPattern = regexp.MustCompile(`^(([0-9a-f]{1,16})-[0-9a-v]+-)([0-9]{1,18})(.*)$`)

// placeAfter reads the ID of a change. A row of a snapshot has no place.
func placeAfter(id string) (p place, ok bool) {
	match := idPattern.FindStringSubmatch(id)
	if match == nil {
		return p, false
	}
	commit, _ := strconv.ParseUint(match[2], 16, 64) // the pattern allows only what fits
	changes, _ := strconv.ParseUint(match[3], 10, 64)
	// A suffix marks one of several messages that were made of a change.
	if match[4] != "" && changes > 0 {
		changes--
	}
	return place{pglogrepl.LSN(commit), match[1], changes}, true
}

func (p place) after(other place) bool {
	return cmp.Or(cmp.Compare(p.commit, other.commit), cmp.Compare(p.changes, other.changes)) > 0
}

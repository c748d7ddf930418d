package election

import (
	"fmt"
	"regexp"
	"strings"
)

// presencePrefix starts the key that each process renews for itself.
const presencePrefix = "SR_NODES."

var bucketName = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)

// FlowKey is the key of a flow.
func FlowKey(flow, stream string) string { return escape("SR_" + flow + "_" + stream) }

// HeartbeatKey is the key of a site's heartbeats.
func HeartbeatKey(site string) string { return escape("SR_" + site + "_HB") }

// escape leaves a valid KV key as it is, and writes any byte that would spoil one as =XX.
func escape(key string) string {
	if key == "" {
		return "="
	}
	var out strings.Builder
	out.Grow(len(key))
	for i := range len(key) {
		switch b := key[i]; {
		case 'a' <= b && b <= 'z', 'A' <= b && b <= 'Z', '0' <= b && b <= '9', strings.IndexByte("-/_=", b) >= 0,
			b == '.' && i > 0 && i < len(key)-1 && key[i-1] != '.' && key[:i+1] != presencePrefix:
			out.WriteByte(b)
		default:
			fmt.Fprintf(&out, "=%02X", b)
		}
	}
	return out.String()
}

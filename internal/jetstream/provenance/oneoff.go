package provenance

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
)

// OneOffSite is the site of a copy that is given on the command line, with no names.
const OneOffSite = "sr"

// OneOffName is the name of such a copy. It stands for the filter and the
// mapping, so that copies of other subjects have a position of their own.
func OneOffName(flow *config.Flow) string { return oneOffName(flow.FilterSubject, flow) }

func oneOffName(filter string, flow *config.Flow) string {
	if filter == ">" {
		filter = ""
	}
	prefix := strings.Trim(flow.TargetSubjectPrefix, ".")
	if filter+prefix+flow.TargetSubjectRemove == "" {
		return "copy"
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%q", filter, prefix, flow.TargetSubjectRemove))
	return fmt.Sprintf("copy-%x", sum[:4])
}

// ByOneOff is a quick test of whether a one-off made a message's last hop.
func ByOneOff(header connector.Header) bool {
	hops := header[SourceHeader]
	return len(hops) > 0 && strings.Contains(hops[len(hops)-1], " "+OneOffSite+" copy")
}

// AfterOneOffs is f, taking for its own the copies of any one-off that has
// selected all that flow does and mapped it alike. The flow then goes on from there.
func (f Flow) AfterOneOffs(flow *config.Flow) Flow {
	f.forerunners = []Flow{NewFlow(OneOffSite, oneOffName("", flow), flow.Stream)}
	if flow.FilterSubject != "" {
		f.forerunners = append(f.forerunners, NewFlow(OneOffSite, OneOffName(flow), flow.Stream))
	}
	return f
}

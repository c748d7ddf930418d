package provenance

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/streamreplicator/sr/config"
)

// OneOffSite is the site of a copy that is given on the command line, with no names.
const OneOffSite = "sr"

// OneOffName is the name of such a copy. Copies of other subjects have a position of their own.
func OneOffName(flow *config.Flow) string { return Selection(flow) }

// Selection is a short token for a flow's filter and mapping.
func Selection(flow *config.Flow) string { return selection(flow.FilterSubject, flow) }

func selection(filter string, flow *config.Flow) string {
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

// AfterOneOffs is n, taking for its own the copies of any one-off that has
// selected all that flow does and mapped it alike. The flow then goes on from there.
func (n Names) AfterOneOffs(flow *config.Flow) Names {
	n.forerunners = []Names{NewNames(OneOffSite, selection("", flow), flow.Stream)}
	if flow.FilterSubject != "" {
		n.forerunners = append(n.forerunners, NewNames(OneOffSite, OneOffName(flow), flow.Stream))
	}
	return n
}

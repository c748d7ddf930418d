package migrate

import (
	"strings"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
)

// This file names the flows that sr runs differently from Choria Stream Replicator, on purpose.

func differencesBySettings(flow *config.Flow) (found []connector.Finding) {
	if !betweenStreams(flow) {
		return nil
	}
	const unsample = "remove the inspect_ settings to go on copying everything"
	if flow.InspectHeader != "" {
		found = append(found, finding.Warning("inspect_header", "it samples the flow; Choria Stream Replicator ignored it and copied everything", unsample))
	}
	if flow.InspectSubjectToken != 0 {
		found = append(found, finding.Warning("inspect_subject_token", "it samples the flow; Choria Stream Replicator ignored it and copied everything", unsample))
	}
	if flow.InspectForceField != "" {
		found = append(found, finding.Warning("inspect_force_field", "it forces a copy only when it is true; Choria Stream Replicator did so for false too", "have publishers send true"))
	}
	if flow.TargetInitiated {
		found = append(found, finding.Warning("target_initiated", "it keeps the publisher's headers and makes a durable on the source; Choria Stream Replicator did neither",
			"let the source's user make consumers, or set ephemeral"))
	}
	if strings.HasPrefix(flow.TargetSubjectRemove, ".") && strings.HasSuffix(flow.TargetSubjectRemove, ".") {
		found = append(found, finding.Warning("target_subject_remove", "it leaves a dot between the tokens on either side; Choria Stream Replicator joined them",
			"make sure that the target and its consumers expect the dot"))
	}
	return found
}

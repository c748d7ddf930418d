package migrate

import (
	"context"
	"strings"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/nats/header"
	"github.com/streamreplicator/sr/internal/nats/jsapi"
)

// This file names the flows that sr runs differently from Choria Stream Replicator, on purpose.

func differs(detail, remedy string) connector.Finding {
	return finding.Warning("differs from Choria Stream Replicator", detail, remedy)
}

func differencesBySettings(flow *config.Flow) (found []connector.Finding) {
	if !betweenStreams(flow) {
		return nil
	}
	const unsample = "remove the inspect_ settings to go on copying everything"
	if flow.InspectHeader != "" {
		found = append(found, differs("inspect_header samples the flow; that tool ignored it and copied everything", unsample))
	}
	if flow.InspectSubjectToken != 0 {
		found = append(found, differs("inspect_subject_token samples the flow; that tool ignored it and copied everything", unsample))
	}
	if flow.InspectForceField != "" {
		found = append(found, differs("inspect_force_field forces a copy only when it is true; that tool did so for false too", "have publishers send true"))
	}
	if flow.TargetInitiated {
		found = append(found, differs("target_initiated keeps the publisher's headers and makes a durable on the source; that tool did neither",
			"let the source's user make consumers, or set ephemeral"))
	}
	if strings.HasPrefix(flow.TargetSubjectRemove, ".") && strings.HasSuffix(flow.TargetSubjectRemove, ".") {
		found = append(found, differs("target_subject_remove leaves a dot between the tokens on either side; that tool joined them",
			"make sure that the target and its consumers expect the dot"))
	}
	return found
}

// differencesByStreams says nothing of an end that it cannot see, whose own check does.
func (j *Job) differencesByStreams(ctx context.Context, flow *config.Flow) (found []connector.Finding) {
	source, err := j.openEnd(ctx, "source", flow.Source(), flow.Stream)
	if err != nil {
		return nil
	}
	if newest, _ := source.Last(ctx, flow.FilterSubject); newest != nil && header.Get(newest.RawHeader, nats.MsgIdHdr) != "" && !flow.KeepMsgID {
		found = append(found, differs("publishers set Nats-Msg-Id, which copies carry as Choria-SR-Msg-Id; that tool left it in place",
			"set keep_msg_id if something at the target reads it"))
	}
	if retention := source.info.Config.Retention; retention != js.LimitsPolicy && flow.TargetRetention == "" && !flow.NoTargetCreate {
		if _, err := j.openEnd(ctx, "target", flow.Target(), flow.TargetStream); jsapi.Is(err, jsapi.StreamNotFound) {
			policy := strings.ToLower(retention.String())
			found = append(found, differs("the target will be created with limits retention; that tool gave it the source's, "+policy,
				"set target_retention: "+policy+" to keep that"))
		}
	}
	return found
}

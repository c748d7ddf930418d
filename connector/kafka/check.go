package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/streamreplicator/sr/connector"
	"github.com/streamreplicator/sr/internal/base/finding"
	"github.com/streamreplicator/sr/internal/flow/lanes"
)

// Check implements [connector.Checker].
func (t *target) Check(ctx context.Context) []connector.Finding {
	client, err := t.newClient()
	if err != nil {
		return []connector.Finding{lanes.Failure(err)}
	}
	defer client.Close()
	if err := t.ping(ctx, client); err != nil {
		return []connector.Finding{lanes.Failure(err)}
	}
	findings := []connector.Finding{finding.OK("target connection", "a broker answers")}
	for _, name := range t.settings.Topic.Distinct() {
		findings = append(findings, checkTopic(ctx, client, name))
	}
	err = t.requireStableKey(ctx, client, false)
	if errors.Is(err, errPolicyHidden) {
		return append(findings, finding.Warning("target keys", err.Error(), policyRemedy))
	}
	return append(findings, lanes.KeyFindings(err)...)
}

func checkTopic(ctx context.Context, client *kgo.Client, name string) connector.Finding {
	what := "target topic " + name
	switch topic, err := describe(ctx, client, name, false); {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		return finding.Warning(what, "does not exist", "create it, unless the brokers have auto.create.topics.enable")
	case err != nil:
		return finding.Failure(what, err, "check the topic, and the user's rights to it")
	// A broker that does not tell the operations leaves the sign bit set.
	case topic.AuthorizedOperations > 0 && topic.AuthorizedOperations&(1<<kmsg.ACLOperationWrite) == 0:
		return finding.Failure(what, errors.New("the user may not write to it"), "grant the user Write on the topic")
	default:
		return finding.OK(what, "has %d partitions", len(topic.Partitions))
	}
}

// describe asks a broker about a topic, and with create lets it make a missing one.
func describe(ctx context.Context, client *kgo.Client, name string, create bool) (kmsg.MetadataResponseTopic, error) {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	req.AllowAutoTopicCreation, req.IncludeTopicAuthorizedOperations = create, true
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return kmsg.MetadataResponseTopic{}, explain(err)
	}
	if len(resp.Topics) != 1 {
		return kmsg.MetadataResponseTopic{}, fmt.Errorf("the broker described %d topics for one", len(resp.Topics))
	}
	return resp.Topics[0], explain(kerr.ErrorForCode(resp.Topics[0].ErrorCode))
}

// refuseCompacted fails if tables share a compacted topic, where a row would
// replace that of another table with its key. In any other topic equal keys do
// no harm, and consumers and partitioners expect the bare primary key.
func (t *target) refuseCompacted(ctx context.Context, client *kgo.Client) error {
	const remedy = "give each table a topic of its own, or set key_with_table: true to tell their keys apart, or false if no two are equal"
	for _, topic := range t.settings.Topic.Shared() {
		switch policy, err := cleanupPolicy(ctx, client, topic, true); {
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			return fmt.Errorf("tables share the topic %s, and the user lacks DescribeConfigs to see whether it is compacted: grant that, or %s", topic, remedy)
		case err != nil:
			return fmt.Errorf("topic %s: %w", topic, err)
		case strings.Contains(policy, "compact"):
			return fmt.Errorf("tables share the compacted topic %s, which keeps one row of those with equal keys: %s", topic, remedy)
		}
	}
	return nil
}

var errPolicyHidden = errors.New("the user may not see whether the topics are compacted; in a compacted topic, a document whose key changes stays under its old key")

const policyRemedy = "grant the user DescribeConfigs on the topics, or set key_never_changes: true if that is so"

// requireStableKey fails if a compacted topic would keep a document under a key that it no longer has.
// Any other topic is a log, in which the key only chooses the partition.
func (t *target) requireStableKey(ctx context.Context, client *kgo.Client, create bool) error {
	unstable := t.settings.RequireStableKey(&t.env.Flow)
	if unstable == nil {
		return nil
	}
	var hidden error
	for _, topic := range t.settings.Topic.Distinct() {
		switch policy, err := cleanupPolicy(ctx, client, topic, create); {
		case errors.Is(err, kerr.TopicAuthorizationFailed):
			hidden = errPolicyHidden
		case errors.Is(err, kerr.UnknownTopicOrPartition): // it holds only its own keys
		case err != nil:
			return fmt.Errorf("topic %s: %w", topic, err)
		case strings.Contains(policy, "compact"):
			return fmt.Errorf("topic %s is compacted: %w", topic, unstable)
		}
	}
	return hidden
}

// cleanupPolicy with create lets the broker make a missing topic, as the first record would.
func cleanupPolicy(ctx context.Context, client *kgo.Client, topic string, create bool) (string, error) {
	if _, err := describe(ctx, client, topic, create); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{"cleanup.policy"}},
	}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return "", explain(err)
	}
	for _, resource := range resp.Resources {
		if err := kerr.ErrorForCode(resource.ErrorCode); err != nil {
			return "", err
		}
		for _, setting := range resource.Configs {
			if setting.Name == "cleanup.policy" && setting.Value != nil {
				return *setting.Value, nil
			}
		}
	}
	return "", nil
}

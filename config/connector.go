package config

// Connector tells the loader of a protocol other than NATS.
type Connector struct {
	// Schemes are the URL schemes that choose it.
	Schemes []string
	// Source and Target return empty settings for that end; nil if it cannot be that end.
	Source, Target func() Settings
}

// Settings is a pointer to a connector's own struct. Its yaml tags declare keys
// that stand in the flow beside the common ones, and are decoded by the same
// rules. An embedded struct tagged `yaml:",inline"` adds its keys.
type Settings interface {
	// Validate fills in defaults and reports every mistake. The flow's own
	// defaults are already filled in. Calling it again changes nothing.
	Validate(flow *Flow, mistake Report)
}

// Claimant is a source's [Settings] that can name where its position is kept.
// Two flows with one position would each skip what the other has confirmed.
type Claimant interface {
	// Claim returns the key that names the position and a description of it,
	// which is "" if the position is named after the flow. It follows Validate.
	Claim(flow *Flow) (key, position string)
}

// Partitioner is a source's [Settings] that can split what a flow reads, and so takes the key partitions.
type Partitioner interface {
	// Partition returns the settings for one of count parts, from 0, of the flow of that name. It precedes Validate.
	Partition(flowName string, index, count int) Settings
}

// Report records one mistake under a key of the flow, such as "retry.max".
type Report func(key, format string, args ...any)

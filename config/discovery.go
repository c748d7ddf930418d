package config

import "strings"

// Discovers reports whether Stream is a pattern, which stands for every stream that matches it.
func (f *Flow) Discovers() bool { return strings.Contains(f.Stream, "*") }

// ForStream gives the flow that a validated flow with a pattern runs for one matching stream.
func (f *Flow) ForStream(stream string) Flow {
	flow := *f
	flow.Stream, flow.Exclude = stream, nil
	if flow.TargetSettings == nil {
		flow.TargetStream = stream
	}
	return flow
}

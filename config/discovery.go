package config

// ForStream gives the flow that a validated flow with a pattern runs for one matching stream.
func (f *Flow) ForStream(stream string) Flow {
	flow := *f
	flow.Stream, flow.Exclude = stream, nil
	if flow.TargetSettings == nil {
		flow.TargetStream = stream
	}
	return flow
}

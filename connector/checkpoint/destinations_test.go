package checkpoint_test

import (
	"testing"

	"github.com/streamreplicator/sr/connector/checkpoint"
)

func TestWhichDestinationsHaveToBeFilledAgain(t *testing.T) {
	var recorded checkpoint.Destinations
	for i, step := range []struct {
		present  map[string]string
		replaced string
	}{
		{present: map[string]string{"a": "", "far:b&c": "1"}},
		{present: map[string]string{"a": "1"}},
		{present: map[string]string{"a": "1", "far:b&c": "1"}},
		{present: map[string]string{"a": "2"}, replaced: "a"},
		{present: map[string]string{"a": "2"}},
		{present: map[string]string{"a": "2", "far:b&c": "1"}},
		{present: map[string]string{"a": ""}, replaced: "a"},
		{present: map[string]string{"other": "1"}, replaced: "other"},
		{present: map[string]string{"a": "3"}, replaced: "a"},
	} {
		var replaced string
		if recorded, replaced = recorded.With(step.present); replaced != step.replaced {
			t.Errorf("step %d: %q was replaced, want %q", i, replaced, step.replaced)
		}
	}
}

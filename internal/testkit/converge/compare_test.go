package converge

import (
	"strings"
	"testing"
)

func TestDifferenceNamesWhatIsLostStaleOrDoubled(t *testing.T) {
	source := []string{"a", "b"}
	if err := difference(source, []string{"b", "a"}); err != nil {
		t.Error(err)
	}
	for want, target := range map[string][]string{"b: -1": {"a"}, "c: +1": {"a", "b", "c"}, "a: +1": {"a", "a", "b"}} {
		if err := difference(source, target); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", target, err, want)
		}
	}
}

package converge

import (
	"fmt"
	"slices"
	"strings"
)

// shownLines is how many lines of a difference are printed.
const shownLines = 12

// difference is nil if the target has each of the source's lines as often as the source, and no other.
func difference(source, target []string) error {
	surplus := map[string]int{}
	for _, line := range source {
		surplus[line]--
	}
	for _, line := range target {
		surplus[line]++
	}
	var lines []string
	for line, count := range surplus {
		if count != 0 {
			lines = append(lines, fmt.Sprintf("%.300s: %+d at the target", line, count))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	slices.Sort(lines)
	return fmt.Errorf("the source has %d, the target has %d, and %d differ:\n%s",
		len(source), len(target), len(lines), strings.Join(lines[:min(len(lines), shownLines)], "\n"))
}

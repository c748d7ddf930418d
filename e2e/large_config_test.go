//go:build integration

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/internal/testkit/srtest"
)

func numberedLines(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format+"\n", i)
	}
	return text.String()
}

// Some of these are far past a limit, and the others as costly as a file can be within them.
// It is an integration test because the race detector would multiply both the memory and the time.
func TestIntegrationNoConfigurationTakes200MiBToRefuse(t *testing.T) {
	t.Parallel()
	const (
		site  = "name: A\n"
		ends  = "x-ends: &e {source_url: 'nats://127.0.0.1:1', target_url: 'nats://127.0.0.1:2'}\n"
		split = "- {<<: *e, stream: S%d, partitions: 10000, filter_subject: 'a.{partition}'}"
		wrong = "- {<<: *e, stream: a.b}\n"
	)
	repeat, long := strings.Repeat, strings.Repeat("a", 4<<20)
	for name, c := range map[string]struct{ text, want string }{
		"values":             {site + "streams: [" + repeat("a,", 4_000_000) + "]", "more than 120000 keys"},
		"comments":           {site + repeat("#\n\n", 2_500_000), "more than 120000 keys"},
		"most nodes":         {site + "x-a: {" + repeat("a,", 39_000) + "}\nstreams: [" + repeat(`"stream":b,`, 40_000) + "]", "is required"},
		"most keys":          {site + numberedLines(119_000, "key_with_a_long_name_number_%d:"), "more mistakes"},
		"tags":               {"%TAG ! " + long + "\n---\nname: [" + repeat("!a b,", 100_000) + "]", "%TAG"},
		"nesting":            {site + "tls: " + repeat("{"+repeat("k", 60)+": ", 9000) + repeat("}", 9000), "more than 32 deep"},
		"aliased entries":    {site + ends + "x-a: &a [" + repeat("a,", 40_000) + "]\nstreams:\n" + numberedLines(12, "- {<<: *e, stream: S%d*, exclude: *a}") + wrong, "stream's name"},
		"aliased mistakes":   {site + "x-a: &a\n" + numberedLines(1000, "  k%d: 1") + "streams: [" + repeat("*a,", 490) + "]", "unknown key"},
		"aliased flows":      {site + ends + "streams: [" + repeat("*e,", 40_000) + "]", "is required"},
		"variables":          {"name: " + repeat("${LONG}", 100_000), "more than 500000 values"},
		"flows":              {site + ends + "streams:\n" + numberedLines(19_900, "- {<<: *e, stream: S%d}") + wrong, "stream's name"},
		"partitions":         {site + ends + "streams:\n" + numberedLines(8, split) + wrong, "stream's name"},
		"long partitions":    {site + ends + "streams:\n- {<<: *e, stream: S, partitions: 10000, filter_subject: '" + long + ".{partition}'}", "more than 500000 values"},
		"an inherited name":  {"name: " + long + "\n" + ends + "streams:\n" + numberedLines(2, split) + numberedLines(50, "- {<<: *e, stream: T%d}"), "at most 255 bytes"},
		"heartbeats' header": {site + "heartbeats:\n  url: a\n  headers:\n" + numberedLines(100, "    H%d: a") + "  subjects:\n" + numberedLines(9999, "  - subject: s%d") + "  - subject: '*'", "not a subject"},
	} {
		sr := srtest.Start(t, []string{"LONG=" + long[:100_000]}, programs.SR(t), "check", "--offline", "--config", srtest.File(t, "sr.yaml", c.text))
		peak := sr.WatchMemory()
		t.Logf("%s: %.0f MiB", name, peak)
		if status := sr.Wait(); status != 1 || peak >= 200 || !strings.Contains(sr.Output(), c.want) {
			t.Errorf("%s: exit status %d after %.0f MiB, with %.300s", name, status, peak, sr.Output())
		}
	}
}

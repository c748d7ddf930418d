package natsurl

import (
	"strings"
	"testing"
)

func FuzzContext(f *testing.F) {
	f.Add(`{"url":"nats://a:1,b","jetstream_domain":"leaf","inbox_prefix":"mine","tls_first":true,"password":"`, `"}`)
	f.Add(`{"creds":"op://`, `"}`)
	f.Add(`{"token":`, ``)
	f.Add(`{"url":"tls://u:`, `@a:x"}`)
	f.Fuzz(func(t *testing.T, before, after string) {
		const secret = "hunter2"
		saveContexts(t, map[string]string{"c": before + secret + after})
		list, err := Parse("context://c")
		if err == nil && (len(list.Servers) == 0 || list.Context == nil) {
			t.Errorf("accepted %+v", list)
		}
		isSecret := strings.HasSuffix(before, `"password":"`) || strings.HasSuffix(before, `"token":`) || strings.HasSuffix(before, "://u:")
		if err != nil && isSecret && strings.Contains(err.Error(), secret) {
			t.Errorf("the error shows the secret: %v", err)
		}
	})
}

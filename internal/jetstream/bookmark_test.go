package jetstream

import (
	"strings"
	"testing"

	js "github.com/nats-io/nats.go/jetstream"
)

func durableWith(text string) *js.ConsumerInfo {
	return &js.ConsumerInfo{Name: "SR_EAST", Config: js.ConsumerConfig{Metadata: map[string]string{"sr.bookmark": text}}}
}

// Every later release must read this text as this bookmark.
func TestBookmarkOfVersion1(t *testing.T) {
	const text = `{"v":1,"source":"AAAAAAA","epoch":"E","first":2,"floor":9,"last":{"seq":8,"ms":1000},"guessed":true,` +
		`"anchor":{"target":"BBBBBBB","after":5,"copied":{"seq":10,"ms":1001,"part":1},"source":"CCCCCCC","cover":"a.*","batch":"DDDDDDD","subject":"a.b"}}`
	want := bookmark{
		Version: 1, Source: "AAAAAAA", Epoch: "E", First: 2, Floor: 9, Last: point{Seq: 8, Millis: 1000}, Guessed: true,
		Anchor: anchor{Target: "BBBBBBB", After: 5, Copied: point{10, 1001, 1}, Source: "CCCCCCC", Cover: "a.*", Batch: "DDDDDDD", Subject: "a.b"},
	}
	got, err := bookmarkOf(durableWith(text))
	if err != nil || *got != want {
		t.Fatalf("read %+v, %v", got, err)
	}
	if want.String() != text {
		t.Errorf("wrote %s", want)
	}
}

func TestBookmarkThatCannotBeTrustedHoldsTheFlow(t *testing.T) {
	for text, want := range map[string]string{`{"v":2}`: "upgrade sr", `{"v":1,"floor":"x"}`: "damaged", `{"v":1}`: "damaged"} {
		if _, err := bookmarkOf(durableWith(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", text, err, want)
		}
	}
}

package plan

import (
	"reflect"
	"testing"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
)

func FuzzSourceRecord(f *testing.F) {
	source := js.StreamConfig{Name: "S", Subjects: []string{"a.>"}, MaxAge: time.Hour, MaxBytes: 500}
	target := TakeBack(js.StreamConfig{Name: "T", Subjects: []string{"east.a.>"}}, &source)
	f.Add(target.Metadata[sourceKey])
	f.Fuzz(func(t *testing.T, text string) {
		cfg := target
		cfg.Metadata = withKey(target.Metadata, sourceKey, text)
		declared := Declared(&cfg)
		if Marked(&declared) || !reflect.DeepEqual(Declared(&declared), declared) {
			t.Errorf("%+v still has a trace of sr", declared)
		}
	})
}

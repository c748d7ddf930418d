package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestTheLogFollowsARotationWithoutASignal(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sr.log")
	log, err := (&cli{}).openLog(&config.Config{LogFile: path})
	natstest.Must(t, err)
	natstest.Must(t, os.Rename(path, path+".1"))
	log.Info("before the new file")
	natstest.Must(t, os.WriteFile(path, nil, 0o600))
	log.Info("after it")

	for name, want := range map[string]string{path + ".1": "before the new file", path: "after it"} {
		text, err := os.ReadFile(name)
		natstest.Must(t, err)
		if strings.Count(string(text), "\n") != 1 || !strings.Contains(string(text), want) {
			t.Errorf("%s has %q", name, text)
		}
	}
}

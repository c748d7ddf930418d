package main

import (
	"sync"
	"testing"

	"github.com/streamreplicator/sr/idtrack"
	"github.com/streamreplicator/sr/internal/testkit/natstest"
)

func TestStateFilesAreFoundWhileTheyAreSaved(t *testing.T) {
	folder, saved := t.TempDir(), make(chan struct{})
	file, state := idtrack.FileIn(folder, "ORDERS", "EAST"), idtrack.NewTable(idtrack.Rules{}).Snapshot()
	natstest.Must(t, file.Write(state))
	var saving sync.WaitGroup
	defer saving.Wait()
	saving.Go(func() {
		defer close(saved)
		for range 100 {
			if err := file.Write(state); err != nil {
				t.Error(err)
			}
		}
	})
	for {
		if files, err := stateFiles(folder); err != nil || len(files) != 1 {
			t.Fatalf("got %v and %v", files, err)
		}
		select {
		case <-saved:
			return
		default:
		}
	}
}

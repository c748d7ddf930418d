package migrate

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/streamreplicator/sr/config"
)

// UseSavedLetters points the job at the file that a demotion has saved. Each replica's flow is turned round, so that a replay writes to its source.
func (j *Job) UseSavedLetters(path string) error {
	if _, err := os.Stat(path); err != nil {
		return fmt.Errorf("--saved: %w", err)
	}
	flows := slices.DeleteFunc(j.Config.Streams, func(f config.Flow) bool { return !f.Replica })
	if len(flows) == 0 {
		return errors.New("no flow has replica: true")
	}
	for i := range flows {
		f := &flows[i]
		f.SourceURL, f.TargetURL = f.TargetURL, f.SourceURL
		f.SourceTLS, f.TargetTLS = f.TargetTLS, f.SourceTLS
		f.SourceChoria, f.TargetChoria = f.TargetChoria, f.SourceChoria
		f.Replica, f.TargetReplicas, f.DeadLetter = false, 0, &config.DeadLetter{File: path}
	}
	j.Config.Streams, j.savedLetters = flows, true
	return nil
}

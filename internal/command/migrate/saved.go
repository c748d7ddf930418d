package migrate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/flow/deadletter"
	"github.com/streamreplicator/sr/internal/nats/subjects"
)

// ErrDerived is the cause on a saved letter whose message no application published to that stream. A replay leaves it out,
// since the new primary's server makes its own. Its text is stored data.
var ErrDerived = errors.New("its server made it, from another stream, a schedule or an expiry")

var errIncrement = errors.New("a counter could not tell an increment from its repeat, so add this one by hand")

// UseSavedLetters points the job at the file that a demotion has saved. Each replica's flow is turned round, so that a replay writes to its source.
func (j *Job) UseSavedLetters(ctx context.Context, path string) error {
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
	return j.checkSavedNames(ctx, path)
}

// checkSavedNames fails if the file has letters of the job's streams only under the names of another site or flow, which a replay would pass over.
func (j *Job) checkSavedNames(ctx context.Context, path string) error {
	errOurs := errors.New("one is the job's")
	var others error
	err := deadletter.EachInFile(ctx, path, func(l deadletter.Letter) error {
		for _, flow := range j.Config.Streams {
			switch {
			case !subjects.MatchName(flow.Stream, l.Stream):
			case l.Site == j.Config.Name && l.Flow == flow.Name:
				return errOurs
			case others == nil:
				others = fmt.Errorf("--saved: its letters are of the flow %s/%s, not %s/%s; give the same --config, or the same --from and --to, as sr demote had",
					l.Site, l.Flow, j.Config.Name, flow.Name)
			}
		}
		return nil
	})
	if errors.Is(err, errOurs) {
		return nil
	}
	return others // the command itself reports letters that cannot be read
}

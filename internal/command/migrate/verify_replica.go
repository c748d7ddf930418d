package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/streamreplicator/sr/config"
	"github.com/streamreplicator/sr/internal/base/backoff"
	"github.com/streamreplicator/sr/internal/jetstream/provenance"
	"github.com/streamreplicator/sr/internal/jetstream/replica"
	"github.com/streamreplicator/sr/internal/jetstream/streamlog"
)

const (
	// replicaWait is a little more than a replica may take to follow a removal.
	replicaWait = 12 * time.Second
	// maxListedGaps is how many gaps are few enough to be compared one by one when the messages are not.
	maxListedGaps = 1 << 16
)

// Proof says that a replica matched its source up to a sequence. The zero value says nothing.
type Proof struct {
	Through uint64
	// SourceCreated and TargetCreated say which streams it is about. One that is zero stands for any.
	SourceCreated, TargetCreated time.Time
}

// Scope narrows the verifying of a replica. The zero value compares everything.
type Scope struct {
	// Since is the Proof of an earlier report. Only the messages after it are read, and both streams must hold as many
	// as each other. All are read if they do not, or if either stream has been made anew.
	Since Proof
	// Through, unless it is 0, is the last sequence to compare.
	Through uint64
	// Removing says that the source is removing messages meanwhile. The replica may then hold more than it does.
	Removing bool
}

// VerifyReplica compares a flow's target, as a standby or a promoted replica, with its source. It may be called
// for many flows at once, and bounds their memory itself. wait is as for [Job.Verify]. Matched counts what it read.
func (j *Job) VerifyReplica(ctx context.Context, flow *config.Flow, scope Scope, wait time.Duration) Report {
	report := newReport(flow)
	v := &replicaVerifier{Report: &report, job: j, wait: wait, keepsDeleted: flow.KeepsDeleted() || scope.Removing}
	err := v.open(ctx, flow)
	if err == nil {
		err = v.run(ctx, scope)
	}
	report.conclude(err)
	return report
}

// replicaVerifier compares two streams sequence by sequence.
type replicaVerifier struct {
	*Report
	job            *Job
	source, target side
	wait           time.Duration
	// keepsDeleted says that the target may hold what the source has removed.
	keepsDeleted bool
	// isStandby and isFilling are as of when the target was last asked about.
	isStandby, isFilling bool
}

// open asks about the target first, so that the source has reached every sequence that the target has.
func (v *replicaVerifier) open(ctx context.Context, flow *config.Flow) (err error) {
	v.source = side{which: "source", log: v.job.log, alone: seqSet{}}
	v.target = side{which: "target", log: v.job.log, alone: seqSet{}}
	if v.target.end, err = v.job.openEnd(ctx, "target", flow.Target(), flow.TargetStream); err != nil {
		return err
	}
	if v.source.end, err = v.job.openSource(ctx, flow); err != nil {
		return err
	}
	if streamlog.AreOne(v.source.opened(), v.target.opened()) {
		return fmt.Errorf("both ends are one stream, %s", flow.Stream)
	}
	return v.readState()
}

func (v *replicaVerifier) readState() error {
	state, err := replica.StateOf(&v.target.info.Config)
	v.isStandby, v.isFilling = err == nil, state.Phase == replica.Filling
	if errors.Is(err, replica.ErrNotReplica) {
		return nil
	}
	return v.target.blame(err)
}

func (v *replicaVerifier) run(ctx context.Context, scope Scope) error {
	if v.wait == DefaultWait {
		v.wait = 0 // nothing follows the source for a promoted replica
		if v.isStandby {
			v.wait = replicaWait
		}
	}
	v.Replica, v.Through = true, v.source.info.State.LastSeq
	if scope.Through > 0 {
		v.Through = min(v.Through, scope.Through)
	}
	if err := v.awaitEnd(ctx); err != nil {
		return err
	}
	if err := v.checkBucket(ctx); err != nil {
		return err
	}
	after, err := v.provedThrough(ctx, scope)
	if err != nil {
		return err
	}
	if after < v.Through {
		if err := v.compare(ctx, after+1); err != nil {
			return err
		}
	}
	if !v.Differs() {
		v.Proof = Proof{v.Through, v.source.info.Created, v.target.info.Created}
	}
	return nil
}

// awaitEnd waits for as long as the target keeps coming closer to the source's last sequence, and then judges where it ends.
func (v *replicaVerifier) awaitEnd(ctx context.Context) error {
	sourceLast := v.source.info.State.LastSeq
	if last := v.target.info.State.LastSeq; last > sourceLast && v.isStandby {
		v.Unfit = append(v.Unfit, fmt.Sprintf("it ends at sequence %d, beyond the source's %d", last, sourceLast))
	} else if last > sourceLast {
		v.Unjudged[otherWriter] = v.target.atMost(sourceLast+1, last)
	}
	for moved := time.Now(); v.isFilling || v.target.info.State.LastSeq < v.Through; {
		last := v.target.info.State.LastSeq
		if time.Since(moved) >= v.wait {
			why := fmt.Sprintf("it ends at sequence %d, and the source at %d", last, v.Through)
			if v.isFilling {
				why = "its first fill has not ended"
			}
			v.Unfit = append(v.Unfit, why)
			return nil
		}
		if err := backoff.Sleep(ctx, pollInterval); err != nil {
			return err
		}
		if err := v.target.refresh(ctx); err != nil {
			return v.target.blame(err)
		}
		if err := v.readState(); err != nil {
			return err
		}
		if v.target.info.State.LastSeq > last {
			moved = time.Now()
		}
	}
	return nil
}

// provedThrough is the sequence up to which an earlier proof still holds, or 0.
func (v *replicaVerifier) provedThrough(ctx context.Context, scope Scope) (uint64, error) {
	since := scope.Since
	isAbout := func(created time.Time, s *side) bool { return created.IsZero() || created.Equal(s.info.Created) }
	sameStreams := isAbout(since.SourceCreated, &v.source) && isAbout(since.TargetCreated, &v.target)
	if since.Through == 0 || since.Through > v.Through || !sameStreams || v.Differs() {
		return 0, nil
	}
	if scope.Removing {
		return since.Through, nil
	}
	for began := time.Now(); ; {
		agree, err := v.countsAgree(ctx)
		if agree {
			return since.Through, nil
		}
		// A source that moves is never level with its replica for long enough.
		sourceMoves := v.source.info.State.LastSeq > v.Through
		if err != nil || v.keepsDeleted || sourceMoves || time.Since(began) >= v.wait {
			return 0, err
		}
		if err := backoff.Sleep(ctx, pollInterval); err != nil {
			return 0, err
		}
		if err := errors.Join(v.target.blame(v.target.refresh(ctx)), v.source.blame(v.source.refresh(ctx))); err != nil {
			return 0, err
		}
	}
}

// countsAgree reports whether both streams have as many messages and subjects between the same sequences, and the same gaps if those are few.
func (v *replicaVerifier) countsAgree(ctx context.Context) (bool, error) {
	from, to := &v.source.info.State, &v.target.info.State
	switch {
	case from.Msgs != to.Msgs || from.LastSeq != to.LastSeq:
		return false, nil
	case from.Msgs == 0:
		return true, nil
	case from.FirstSeq != to.FirstSeq || from.NumSubjects != to.NumSubjects:
		return false, nil
	case from.NumDeleted == 0 || from.NumDeleted > maxListedGaps:
		return true, nil
	}
	sides, gaps := [2]*side{&v.source, &v.target}, [2][]uint64{}
	err := each(len(sides), len(sides), func(i int) error {
		info, err := sides[i].Deleted(ctx)
		if err == nil {
			gaps[i] = info.State.Deleted
		}
		return sides[i].blame(err)
	})
	return err == nil && slices.Equal(gaps[0], gaps[1]), err
}

// verifyIfReplica verifies the flow's target as a replica, if the flow says that it is one or the streams show it.
func (j *Job) verifyIfReplica(ctx context.Context, flow *config.Flow, report *Report, wait time.Duration) (is bool, err error) {
	whole := cmp.Or(flow.FilterSubject, ">") == ">" && flow.TargetSubjectPrefix+flow.TargetSubjectRemove == "" && flow.Stream == flow.TargetStream
	if !flow.Replica && (!whole || !j.AnyNames) {
		return false, nil
	}
	v := &replicaVerifier{Report: report, job: j, wait: wait, keepsDeleted: flow.KeepsDeleted()}
	if err := v.open(ctx, flow); err != nil {
		return false, err
	}
	if !flow.Replica && !v.isStandby {
		err := holding(ctx, j.verifying, 1, func() (err error) {
			is, err = v.sharesSequences(ctx)
			return err
		})
		if !is {
			return false, err
		}
		// It may as well be a restored backup, and nothing has promised that it follows removals.
		v.keepsDeleted = true
	}
	return true, v.run(ctx, Scope{})
}

// sharesSequences reports whether the newest message of either stream is in the other too, as it is and under the same sequence.
// An ordinary copy never is, since it has more headers, unless it had no room for them.
func (v *replicaVerifier) sharesSequences(ctx context.Context) (bool, error) {
	names, limit := provenance.NewNames(v.job.Config.Name, v.Flow, v.Stream), v.target.SizeLimit(v.target.info)
	for _, sides := range [][2]*side{{&v.target, &v.source}, {&v.source, &v.target}} {
		newest, err := sides[0].Last(ctx, "")
		if newest == nil {
			return false, sides[0].blame(err)
		}
		other, err := sides[1].Get(ctx, newest.Position.Seq)
		if err != nil {
			return false, sides[1].blame(err)
		}
		if other != nil {
			return replicaDifference(newest, other) == "" && !names.MayBeBare(newest, limit), nil
		}
	}
	return false, nil
}

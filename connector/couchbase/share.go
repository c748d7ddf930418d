package couchbase

// groups is how many groups the vBuckets are dealt into. A group is what one
// checkpoint holds and one partition reads, so positions outlast a change of
// partitions. It is part of the stored format.
const groups = 64

func groupOf(vbucket int) int { return vbucket % groups }

// share is the part of a bucket that a flow reads. The zero value is all of it.
type share struct {
	// flowName is that of the flow that was partitioned.
	flowName     string
	index, count int
}

func (s share) partitions() int { return max(s.count, 1) }

// groups returns the numbers of its groups.
func (s share) groups() []int { return s.vbuckets(groups) }

// vbuckets returns its own, of a bucket that has total.
func (s share) vbuckets(total int) (own []int) {
	for vbucket := range total {
		if groupOf(vbucket)%s.partitions() == s.index {
			own = append(own, vbucket)
		}
	}
	return own
}

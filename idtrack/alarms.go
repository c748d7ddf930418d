package idtrack

// alarms is a heap with one time for each slot in use, earliest first. An alarm
// may be early, never late: a message does not move it, so that the usual
// sighting costs nothing here, and it is set again when it rings too soon.
type alarms struct {
	heap  []alarm
	place []int32 // by slot: its index in heap
}

type alarm struct {
	at   Time
	slot int32
}

// fanOut keeps a node's children in one cache line.
const fanOut = 4

func (a *alarms) add(slot int32, at Time) {
	for int(slot) >= len(a.place) {
		a.place = append(a.place, 0)
	}
	a.heap = append(a.heap, alarm{})
	a.rise(len(a.heap)-1, alarm{at, slot})
}

// hasten makes sure that the slot's alarm rings no later than at.
func (a *alarms) hasten(slot int32, at Time) {
	if i := int(a.place[slot]); at < a.heap[i].at {
		a.rise(i, alarm{at, slot})
	}
}

// ringing returns the first alarm, if it is due by now.
func (a *alarms) ringing(now Time) (alarm, bool) {
	if len(a.heap) == 0 || a.heap[0].at > now {
		return alarm{}, false
	}
	return a.heap[0], true
}

// snooze moves the first alarm to a later time.
func (a *alarms) snooze(at Time) { a.sink(alarm{at, a.heap[0].slot}) }

// dismiss removes the first alarm.
func (a *alarms) dismiss() {
	last := a.heap[len(a.heap)-1]
	a.heap = a.heap[:len(a.heap)-1]
	if len(a.heap) > 0 {
		a.sink(last)
	}
}

func (a *alarms) rise(i int, moving alarm) {
	for i > 0 {
		parent := (i - 1) / fanOut
		if a.heap[parent].at <= moving.at {
			break
		}
		a.put(i, a.heap[parent])
		i = parent
	}
	a.put(i, moving)
}

func (a *alarms) sink(moving alarm) {
	for i := 0; ; {
		next, earliest := i, moving
		for child := i*fanOut + 1; child < min((i+1)*fanOut+1, len(a.heap)); child++ {
			if a.heap[child].at < earliest.at {
				next, earliest = child, a.heap[child]
			}
		}
		a.put(i, earliest)
		if next == i {
			return
		}
		i = next
	}
}

func (a *alarms) put(i int, moving alarm) { a.heap[i], a.place[moving.slot] = moving, int32(i) }

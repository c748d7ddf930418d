package buffer

import "testing"

const size = 96 << 20

func join(pool *Pool, n int) (shares []*Share) {
	for range n {
		shares = append(shares, pool.Join())
	}
	return shares
}

func TestQuietFlowsLeaveTheBudgetToTheBusy(t *testing.T) {
	var pool Pool
	pool.Resize(size)
	shares := join(&pool, 1000)
	if got := shares[0].Limit(); got != size/1000 {
		t.Errorf("a quiet flow may hold %d, want %d", got, size/1000)
	}
	for i, want := range []int{size, size / 2, size / 3} {
		if shares[i].SetBacklog(true); shares[i].Limit() != want {
			t.Errorf("one of %d busy flows may hold %d, want %d", i+1, shares[i].Limit(), want)
		}
	}
}

func TestAStuckFlowStarvesNoOther(t *testing.T) {
	var pool Pool
	pool.Resize(size)
	shares := join(&pool, 2)
	stuck, other := shares[0], shares[1]
	stuck.SetBacklog(true)
	stuck.Add(stuck.Room())
	other.SetBacklog(true)
	if other.Room() != size/8 || stuck.Room() > 0 {
		t.Errorf("the other has room for %d and the stuck one for %d", other.Room(), stuck.Room())
	}
	if stuck.Leave(); other.Room() != size {
		t.Errorf("alone, it has room for %d", other.Room())
	}
}

package e2e

import "testing"

func TestCopyDoesNotTakeACutLinkForTheEnd(t *testing.T) {
	const count, size = 40, 100_000
	p := ordersPair(t, 0)
	p.source.Fill("orders.new", 1, count, size)
	link := p.linkTo("source", 0)
	link.Limit(1_000_000)

	sr := start(t, p.byFlags("copy", "--json")...)
	p.target.WaitFor("ORDERS", 5)
	link.Cut()
	if p.target.Count("ORDERS") == count {
		t.Fatal("the copy had ended before the link was cut")
	}

	status := sr.Wait()
	result := decode[struct{ OK bool }](t, sr)
	copied := p.target.Count("ORDERS")
	finished := status == 0 && result.OK && copied == count
	failed := status == 1 && !result.OK
	if !finished && !failed {
		t.Fatalf("exit status %d and ok=%t, with %d of %d messages copied", status, result.OK, copied, count)
	}

	link.Limit(0)
	exits(t, 0, p.byFlags("copy"))
	p.expect(1, count)
}

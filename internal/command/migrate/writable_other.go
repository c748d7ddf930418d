//go:build !unix

package migrate

// mayWrite could only find out by writing.
func mayWrite(string) error { return nil }

//go:build !unix

package main

func tuneThreads() {}

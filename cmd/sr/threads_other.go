//go:build !unix

package main

import "github.com/streamreplicator/sr/config"

func tuneThreads(*config.Config) {}

package main

import (
	"encoding/json"
	"os"

	"github.com/choria-io/fisk"
)

func jsonFlag(cmd *fisk.CmdClause) *bool { return cmd.Flag("json", "Print JSON").UnNegatableBool() }

func printJSON[T any](value T) error {
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(value)
}

// outcome starts a command's JSON.
type outcome struct {
	OK    bool   `json:"ok"`
	Error string `json:"error,omitempty"`
}

func outcomeOf(err error, ok bool) outcome {
	if err != nil {
		return outcome{Error: err.Error()}
	}
	return outcome{OK: ok}
}

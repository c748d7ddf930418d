package webhook

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

const (
	maxDepth = 100
	// maxDigits keeps the conversion of an integer, which is quadratic, short.
	maxDigits = 1000
)

// parse checks that body is one JSON value, which is not nested too deep to walk.
func parse(body []byte) (gjson.Result, error) {
	if !utf8.Valid(body) || !json.Valid(body) {
		return gjson.Result{}, errors.New("it is not JSON in UTF-8")
	}
	document := gjson.ParseBytes(body)
	if deeperThan(document, maxDepth) {
		return gjson.Result{}, fmt.Errorf("it is nested more than %d deep", maxDepth)
	}
	return document, nil
}

func deeperThan(value gjson.Result, depth int) (deeper bool) {
	if value.Type != gjson.JSON {
		return false
	}
	if depth == 0 {
		return true
	}
	value.ForEach(func(_, inner gjson.Result) bool {
		deeper = deeperThan(inner, depth-1)
		return !deeper
	})
	return deeper
}

// each visits the members of an object, or the elements of a list under their positions, until visit fails.
func each(value gjson.Result, visit func(name string, inner gjson.Result) error) (err error) {
	value.ForEach(func(name, inner gjson.Result) bool {
		err = visit(name.String(), inner)
		return err == nil
	})
	return err
}

// text is a scalar as a format without types has it. A number keeps its digits.
func text(value gjson.Result) string {
	switch value.Type {
	case gjson.String, gjson.Null:
		return value.Str
	default:
		return value.Raw
	}
}

// model says which Go values a binary format's library takes for what it does not all agree on.
type model struct {
	object func(names []string, values []any) any
	// huge takes an integer outside the range of int64.
	huge func(*big.Int) any
}

func (m model) of(value gjson.Result) (any, error) {
	switch value.Type {
	case gjson.Number:
		return m.number(value.Raw)
	case gjson.JSON:
		var names []string
		values := []any{}
		err := each(value, func(name string, inner gjson.Result) error {
			converted, err := m.of(inner)
			names, values = append(names, name), append(values, converted)
			return err
		})
		if value.IsArray() {
			return values, err
		}
		return m.object(names, values), err
	default:
		return value.Value(), nil
	}
}

func isInteger(number string) bool { return !strings.ContainsAny(number, ".eE") }

func (m model) number(digits string) (any, error) {
	if len(digits) > maxDigits {
		return nil, fmt.Errorf("it holds a number of more than %d digits", maxDigits)
	}
	if !isInteger(digits) {
		fraction, err := strconv.ParseFloat(digits, 64)
		if err != nil {
			return nil, errors.New("it holds a number beyond the range of a 64-bit float")
		}
		return fraction, nil
	}
	if integer, err := strconv.ParseInt(digits, 10, 64); err == nil {
		return integer, nil
	}
	integer, _ := new(big.Int).SetString(digits, 10) // JSON's integers are all valid here
	return m.huge(integer), nil
}

func asMap(names []string, values []any) any {
	object := make(map[string]any, len(names))
	for i, name := range names {
		object[name] = values[i]
	}
	return object
}

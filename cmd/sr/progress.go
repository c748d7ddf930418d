package main

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"
)

const (
	barInterval  = 200 * time.Millisecond
	lineInterval = 2 * time.Second
	barWidth     = 24
)

// showProgress reports on standard error until stop is called: as a bar on a
// terminal, and otherwise as a line every few seconds.
func showProgress(unit string, measure func() (done, total uint64)) (stop func()) {
	return showStages(func() (string, uint64, uint64) {
		done, total := measure()
		return unit, done, total
	})
}

// showStages is [showProgress] for work whose unit changes from stage to stage.
func showStages(measure func() (unit string, done, total uint64)) (stop func()) {
	width, _, err := term.GetSize(int(os.Stderr.Fd()))
	onTerminal, interval := err == nil, lineInterval
	if onTerminal {
		interval = barInterval
	}
	ended := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		tick := time.NewTicker(interval)
		defer tick.Stop()
		speed, stage := pace{at: time.Now()}, ""
		for {
			select {
			case <-ended:
				if onTerminal {
					fmt.Fprint(os.Stderr, "\r\x1b[K")
				}
				return
			case now := <-tick.C:
				unit, done, total := measure()
				if unit != stage {
					speed, stage = pace{at: speed.at}, unit
				}
				line := progressLine(unit, done, total, speed.update(done, now))
				if !onTerminal {
					fmt.Fprintln(os.Stderr, line)
					continue
				}
				line = bar(done, total) + " " + line
				if width > 1 {
					line = line[:min(len(line), width-1)] // one that wraps cannot be drawn over
				}
				fmt.Fprint(os.Stderr, "\r", line, "\x1b[K\r")
			}
		}
	})
	return sync.OnceFunc(func() { close(ended); showing.Wait() })
}

// pace is a rate that follows the last few seconds.
type pace struct {
	at   time.Time
	done uint64
	rate float64
}

func (p *pace) update(done uint64, now time.Time) float64 {
	elapsed := now.Sub(p.at).Seconds()
	latest, weight := float64(done-min(done, p.done))/elapsed, min(elapsed/3, 1)
	if p.done == 0 {
		weight = 1
	}
	p.at, p.done, p.rate = now, done, p.rate+(latest-p.rate)*weight
	return p.rate
}

func progressLine(unit string, done, total uint64, rate float64) string {
	line := fmt.Sprintf("%s of %s %s (%d%%), %s/s", commas(done), commas(total), unit, 100*done/max(total, 1), commas(uint64(rate+0.5)))
	if left := float64(total-done) / rate; done < total && left < 1e7 {
		line += fmt.Sprintf(", %v left", time.Duration(left+1)*time.Second)
	}
	return line
}

func bar(done, total uint64) string {
	filled := int(barWidth * done / max(total, 1))
	return "[" + strings.Repeat("=", filled) + strings.Repeat(" ", barWidth-filled) + "]"
}

func commas(n uint64) string { return humanize.Comma(int64(n)) }

package main

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	nap    = time.Millisecond
	settle = 100 * time.Millisecond
)

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

func sleepers(tasks int) int {
	return fanOut(tasks, func(task int) int {
		start := time.Now()
		for round := range 10 {
			time.Sleep(time.Duration(1+(task+round)%10) * time.Millisecond)
		}
		return oneIf(time.Since(start) >= 55*time.Millisecond)
	})
}

func sleepWarm(tasks int) outcome {
	sleepers(tasks)
	return timed(sleepers)(tasks)
}

func timerLate(naps int) outcome {
	var samples []time.Duration
	result := measure(func() int {
		for range naps {
			start := time.Now()
			time.Sleep(nap)
			if late := time.Since(start) - nap; late >= 0 {
				samples = append(samples, late)
			}
		}
		return len(samples)
	})
	result.Lateness = samples
	return result
}

// probed times work beside a goroutine that naps and then calls afterNap.
func probed(afterNap func(), work func() int) outcome {
	var done atomic.Bool
	started, lateness := make(chan struct{}), make(chan []time.Duration)
	go func() {
		var samples []time.Duration
		since := time.Now()
		close(started)
		for len(samples) == 0 || !done.Load() {
			time.Sleep(nap)
			afterNap()
			samples = append(samples, max(0, time.Since(since)-nap))
			since = time.Now()
		}
		lateness <- samples
	}()
	<-started
	result := measure(work)
	done.Store(true)
	result.Lateness = <-lateness
	return result
}

// crowd is goroutines that are parked on one channel.
type crowd struct {
	gate          chan struct{}
	arrived, left sync.WaitGroup
	released      atomic.Bool
	stayed        atomic.Int64
}

func (c *crowd) gather(count int) {
	c.gate = make(chan struct{})
	c.arrived.Add(count)
	c.left.Add(count)
	for range count {
		go func() {
			c.arrived.Done()
			<-c.gate
			c.stayed.Add(int64(oneIf(c.released.Load())))
			c.left.Done()
		}()
	}
	c.arrived.Wait()
}

func (c *crowd) release() int {
	c.released.Store(true)
	close(c.gate)
	c.left.Wait()
	return int(c.stayed.Load())
}

func parked(tasks int) outcome {
	var c crowd
	before := footprint()
	result := measure(func() int { c.gather(tasks); return 0 })
	time.Sleep(settle)
	result.Memory = max(0, footprint()-before)
	result.Checksum = c.release()
	return result
}

func coldBurst(tasks int) outcome {
	var c crowd
	result := probed(func() {}, func() int { c.gather(tasks); return 0 })
	result.Checksum = c.release()
	return result
}

func idle(millis int) outcome {
	var c crowd
	c.gather(1000)
	time.Sleep(settle)
	result := measure(func() int { time.Sleep(time.Duration(millis) * time.Millisecond); return 0 })
	result.Checksum = c.release()
	return result
}

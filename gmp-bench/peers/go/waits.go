package main

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	probeSleep = time.Millisecond
	settle     = 100 * time.Millisecond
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

func timerLate(sleeps int) outcome {
	var samples []time.Duration
	result := measure(func() int {
		for range sleeps {
			start := time.Now()
			time.Sleep(probeSleep)
			if late := time.Since(start) - probeSleep; late >= 0 {
				samples = append(samples, late)
			}
		}
		return len(samples)
	})
	result.Lateness = samples
	return result
}

// probed times work beside a goroutine that sleeps and then calls afterSleep.
func probed(afterSleep func(), work func() int) outcome {
	var done atomic.Bool
	started, lateness := make(chan struct{}), make(chan []time.Duration)
	go func() {
		var samples []time.Duration
		since := time.Now()
		close(started)
		for len(samples) == 0 || !done.Load() {
			time.Sleep(probeSleep)
			afterSleep()
			samples = append(samples, max(0, time.Since(since)-probeSleep))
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

// parkedTasks is goroutines that are parked on one channel.
type parkedTasks struct {
	unblock       chan struct{}
	arrived, left sync.WaitGroup
	released      atomic.Bool
	stayed        atomic.Int64
}

func (c *parkedTasks) spawnAll(count int) {
	c.unblock = make(chan struct{})
	c.arrived.Add(count)
	c.left.Add(count)
	for range count {
		go func() {
			c.arrived.Done()
			<-c.unblock
			c.stayed.Add(int64(oneIf(c.released.Load())))
			c.left.Done()
		}()
	}
	c.arrived.Wait()
}

func (c *parkedTasks) release() int {
	c.released.Store(true)
	close(c.unblock)
	c.left.Wait()
	return int(c.stayed.Load())
}

func parked(tasks int) outcome {
	var c parkedTasks
	before := footprint()
	result := measure(func() int { c.spawnAll(tasks); return 0 })
	time.Sleep(settle)
	result.Memory = max(0, footprint()-before)
	result.Checksum = c.release()
	return result
}

func coldBurst(tasks int) outcome {
	var c parkedTasks
	result := probed(func() {}, func() int { c.spawnAll(tasks); return 0 })
	result.Checksum = c.release()
	return result
}

func timerBurst(tasks int) outcome {
	var c parkedTasks
	var besideSleepers func(count int) outcome
	besideSleepers = func(count int) (inner outcome) {
		if count == 0 {
			return measure(func() int { c.spawnAll(tasks); return 0 })
		}
		outer := probed(func() {}, func() int { inner = besideSleepers(count - 1); return 0 })
		inner.Lateness = append(inner.Lateness, outer.Lateness...)
		return inner
	}
	result := besideSleepers(8)
	result.Checksum = c.release()
	return result
}

func idle(millis int) outcome {
	var c parkedTasks
	c.spawnAll(1000)
	time.Sleep(settle)
	result := measure(func() int { time.Sleep(time.Duration(millis) * time.Millisecond); return 0 })
	result.Checksum = c.release()
	return result
}

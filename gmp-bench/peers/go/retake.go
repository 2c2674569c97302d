package main

import (
	"os"
	"runtime"
	"syscall"
	"time"
)

func hogSpawn(millis int) outcome {
	spawnAndJoin := func() { fanOut(1, func(int) int { return 0 }) }
	return probed(spawnAndJoin, func() int {
		end := time.Now().Add(time.Duration(millis) * time.Millisecond)
		return fanOut(2*runtime.GOMAXPROCS(0), func(int) int {
			total := 0
			for time.Now().Before(end) {
				for step := range 10_000 {
					total += step
				}
			}
			runtime.KeepAlive(total)
			return 1
		})
	})
}

func block(millis int) int {
	length := time.Duration(millis) * time.Millisecond
	return fanOut(8*runtime.GOMAXPROCS(0), func(int) (whole int) {
		for range 5 {
			start := time.Now()
			left := syscall.NsecToTimespec(int64(length))
			for syscall.Nanosleep(&left, &left) == syscall.EINTR {
			}
			whole += oneIf(time.Since(start) >= length)
		}
		return whole
	})
}

func blockAnnounced(millis int) outcome {
	return probed(func() {}, func() int { return block(millis) })
}

func getppid(calls int) (right int) {
	parent := uintptr(os.Getppid())
	for range calls {
		// syscall.Getppid would skip the scheduler, as a call that cannot block.
		found, _, _ := syscall.Syscall(syscall.SYS_GETPPID, 0, 0, 0)
		right += oneIf(found == parent)
	}
	return right
}

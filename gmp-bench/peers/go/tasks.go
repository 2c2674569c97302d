package main

import (
	"runtime"
	"sync"
)

// fanOut runs count goroutines, and adds up what they return.
func fanOut(count int, task func(index int) int) int {
	results := make([]int, count)
	var group sync.WaitGroup
	group.Add(count)
	for index := range count {
		go func() {
			results[index] = task(index)
			group.Done()
		}()
	}
	group.Wait()
	return sum(results)
}

func sum(values []int) (total int) {
	for _, value := range values {
		total += value
	}
	return total
}

func spawn(tasks int) (total int) {
	var results [1000]int
	var group sync.WaitGroup
	for first := 0; first < tasks; first += len(results) {
		count := min(len(results), tasks-first)
		group.Add(count)
		for index := range count {
			value := first + index
			go func() {
				results[index] = value
				group.Done()
			}()
		}
		group.Wait()
		total += sum(results[:count])
	}
	return total
}

func skynet(first, leaves int) int {
	if leaves == 1 {
		return first
	}
	share := (leaves + 9) / 10
	return fanOut((leaves+share-1)/share, func(child int) int {
		offset := child * share
		return skynet(first+offset, min(share, leaves-offset))
	})
}

func yield(yields int) int {
	return fanOut(100, func(int) (resumed int) {
		for range yields {
			runtime.Gosched()
			resumed++
		}
		return resumed
	})
}

func pingpong(trips int) (counter int) {
	ping, pong := make(chan int), make(chan int)
	go func() {
		for counter := range ping {
			pong <- counter + 1
		}
	}()
	for range trips {
		ping <- counter
		counter = <-pong
	}
	close(ping)
	return counter
}

func mpmc(messages int) int {
	queue := make(chan int, 128)
	go func() {
		fanOut(4, func(int) int {
			for message := range messages {
				queue <- message
			}
			return 0
		})
		close(queue)
	}()
	return fanOut(4, func(int) (total int) {
		for message := range queue {
			total += message
		}
		return total
	})
}

func mutex(increments int) (counter int) {
	var lock sync.Mutex
	fanOut(100, func(int) int {
		for range increments {
			lock.Lock()
			counter++
			lock.Unlock()
		}
		return 0
	})
	return counter
}

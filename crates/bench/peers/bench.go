// The headline workloads that Go's standard library can express. Arguments: workload names (none: all).
package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"
)

func bench(name string, ops int, body func()) {
	if len(os.Args) > 1 && !slices.Contains(os.Args[1:], name) {
		return
	}
	var runs []time.Duration
	for range 9 {
		start := time.Now()
		body()
		runs = append(runs, time.Since(start))
	}
	runs = runs[2:]
	slices.Sort(runs)
	fmt.Printf("{\"workload\":%q,\"impl\":\"go\",\"value\":%.1f}\n", name, float64(runs[3])/float64(ops))
}

func many(n int, body func(int)) {
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { body(i) })
	}
	group.Wait()
}

// each runs body `times` times in each of n goroutines.
func each(n, times int, body func()) {
	many(n, func(int) {
		for range times {
			body()
		}
	})
}

func tree(first, size int) (sum int) {
	if size == 1 {
		return first
	}
	var parts [10]int
	many(10, func(i int) { parts[i] = tree(first+i*size/10, size/10) })
	for _, part := range parts {
		sum += part
	}
	return sum
}

func check(ok bool) {
	if !ok {
		panic("wrong result")
	}
}

func main() {
	file, err := os.CreateTemp("", "bench")
	check(err == nil && file.Truncate(4096) == nil)
	defer os.Remove(file.Name())

	bench("launch_join", 100_000, func() { many(100_000, func(int) {}) })
	bench("tree", 1_111_110, func() { check(tree(0, 1_000_000) == 499_999_500_000) })
	bench("request", 128_000, func() {
		each(64, 2000, func() {
			ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
			defer cancel()
			many(3, func(int) { runtime.Gosched(); check(ctx.Err() == nil) })
		})
	})
	bench("yield", 1_000_000, func() { each(100, 10_000, runtime.Gosched) })
	bench("io_files", 32_000, func() {
		each(64, 500, func() { bytes, _ := os.ReadFile(file.Name()); check(len(bytes) == 4096) })
	})
	bench("ping_pong", 100_000, func() {
		there, back := make(chan int), make(chan int)
		go func() {
			for x := range there {
				back <- x
			}
		}()
		for i := range 100_000 {
			there <- i
			check(<-back == i)
		}
		close(there)
	})
	bench("mpmc", 1_000_000, func() {
		channel := make(chan int, 64)
		go func() { each(4, 250_000, func() { channel <- 1 }); close(channel) }()
		var sums [4]int
		many(4, func(i int) {
			sum := 0
			for x := range channel {
				sum += x
			}
			sums[i] = sum
		})
		check(sums[0]+sums[1]+sums[2]+sums[3] == 1_000_000)
	})
}

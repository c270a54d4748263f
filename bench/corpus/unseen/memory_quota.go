// Every request reserves memory from one quota, and returns it. The twin splits the quota.
package main

import (
	"hash/fnv"
	"sync/atomic"
)

const limit = 1 << 30

type quota struct {
	_    [64]byte
	used atomic.Int64
	_    [56]byte
}

func (q *quota) reserve(bytes int64) bool {
	for {
		used := q.used.Load()
		if used+bytes > limit {
			return false
		}
		if q.used.CompareAndSwap(used, used+bytes) {
			return true
		}
	}
}

func (q *quota) serve() (requests uint64) {
	body := make([]byte, 256)
	for running() {
		size := 32 + scramble(requests, 2)>>59
		if q.reserve(int64(size)) {
			digest := fnv.New64a()
			digest.Write(body[:size])
			body[0] = byte(digest.Sum64())
			q.used.Add(-int64(size))
			requests++
		}
	}
	return requests
}

func main() {
	first := new(quota)
	second := first
	if fixed {
		second = new(quota)
	}
	runPair(first, first.serve, second.serve)
}

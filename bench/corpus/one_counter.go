// Two goroutines draw request ids from one counter: true sharing, which no padding cures. The twin
// gives each its own.
package main

import "sync/atomic"

type sequence struct {
	_    [64]byte
	next atomic.Uint64
	_    [64]byte
}

func (s *sequence) handle() (requests uint64) {
	for ; running(); requests++ {
		scramble(s.next.Add(1), 20)
	}
	return requests
}

func main() {
	first := new(sequence)
	second := first
	if fixed {
		second = new(sequence)
	}
	runPair(first, first.handle, second.handle)
}

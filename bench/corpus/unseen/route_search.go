// Each goroutine keeps the best tour that it has found in neighbouring slots, and compares every
// tour with both. A better one soon becomes rare, so the padded twin gains nothing.
package main

import (
	"math"
	"sync/atomic"
)

type incumbent struct {
	_      apart
	length atomic.Uint64
}

type search struct{ best [2]incumbent }

func (s *search) explore(worker int) (tours uint64) {
	for tour := uint64(worker); running(); tours++ {
		tour = scramble(tour, 3)
		if tour < s.best[0].length.Load() && tour < s.best[1].length.Load() {
			s.best[worker].length.Store(tour)
		}
	}
	return tours
}

func main() {
	s := new(search)
	for worker := range s.best {
		s.best[worker].length.Store(math.MaxUint64)
	}
	runPair(s, func() uint64 { return s.explore(0) }, func() uint64 { return s.explore(1) })
}

// Both goroutines pick among 32 small shards at random, so every shard is truly shared. Four lie in
// a line, and a neighbour takes it far more often than a user of the same shard does.
package main

import "sync"

type shard struct {
	_     apart
	mu    sync.Mutex
	spans map[uint64]struct{}
}

type tracer struct{ shards [32]shard }

func (t *tracer) toggle(span uint64, open bool) {
	s := &t.shards[span%uint64(len(t.shards))]
	s.mu.Lock()
	if open {
		s.spans[span] = struct{}{}
	} else {
		delete(s.spans, span)
	}
	s.mu.Unlock()
}

func (t *tracer) trace(state uint64) (spans uint64) {
	for ; running(); spans++ {
		state = scramble(state, 1)
		t.toggle(state>>32, true)
		t.toggle(state>>32, false)
	}
	return spans
}

func main() {
	t := new(tracer)
	for i := range t.shards {
		t.shards[i].spans = map[uint64]struct{}{}
	}
	runPair(t, func() uint64 { return t.trace(1) }, func() uint64 { return t.trace(2) })
}

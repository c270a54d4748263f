// Both goroutines read a map under a read lock, whose count of readers shares a line with the
// pointer to the map. The twin parts the two, and the lock stays truly shared.
package main

import "sync"

type directory struct {
	_     [64]byte
	mu    sync.RWMutex
	_     apart
	ports map[uint64]uint64
	_     [32]byte
}

//go:noinline
func (d *directory) port(service uint64) uint64 {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.ports[service]
}

func (d *directory) resolve() (lookups uint64) {
	for ; running(); lookups++ {
		d.port(lookups % 4)
	}
	return lookups
}

func main() {
	services := &directory{ports: map[uint64]uint64{0: 80, 1: 443}}
	runPair(services, services.resolve, services.resolve)
}

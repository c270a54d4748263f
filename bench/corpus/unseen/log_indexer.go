// Each goroutine appends the offsets of words to its own slice. The slices' headers are neighbours,
// and every append stores a length.
package main

import "strings"

var page = []byte(strings.Repeat("GET /static/app.js 200 1532 upstream=cache-3 took=12ms\n", 40))

type postings struct {
	_       apart
	offsets []uint32
}

func (p *postings) index() (pages uint64) {
	p.offsets = make([]uint32, 0, len(page))
	for ; running(); pages++ {
		p.offsets = p.offsets[:0]
		for offset, letter := range page {
			if letter <= ' ' {
				p.offsets = append(p.offsets, uint32(offset))
			}
		}
	}
	return pages
}

func main() {
	workers := new([2]postings)
	runPair(workers, workers[0].index, workers[1].index)
}

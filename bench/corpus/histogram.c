// Both threads add to random bins of one histogram of 4,096 lines: true sharing, spread thin. The
// twin gives each its own histogram.
#include "corpus.h"
#include <stdatomic.h>

enum { BINS = 32768 };

struct histogram {
    alignas(LINE_SIZE) _Atomic uint64_t bins[BINS];
} latencies[COPIES];

static uint64_t record(int worker) {
    struct histogram *histogram = &latencies[worker % COPIES];
    uint64_t values = 0;
    for (uint64_t state = worker; running(); values++) {
        const uint32_t bin = random_below(&state, BINS);
        atomic_fetch_add_explicit(&histogram->bins[bin], 1, memory_order_relaxed);
    }
    return values;
}

int main(int argc, char **argv) {
    print_culprit(latencies, sizeof latencies);
    start_clock(argc, argv);
    run_pair(record, record);
}

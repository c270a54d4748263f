// Both threads do nothing but add to one counter. The twin gives each its own.
#include "corpus.h"
#include <stdatomic.h>

struct counter {
    alignas(LINE_SIZE) _Atomic uint64_t requests;
} counters[COPIES];

static uint64_t count(int worker) {
    struct counter *counter = &counters[worker % COPIES];
    uint64_t added = 0;
    for (; running(); added++) {
        atomic_fetch_add_explicit(&counter->requests, 1, memory_order_relaxed);
    }
    return added;
}

int main(int argc, char **argv) {
    print_culprit(counters, sizeof counters);
    start_clock(argc, argv);
    run_pair(count, count);
}

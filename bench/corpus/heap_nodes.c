// Two threads pass over 100,000 heap objects in one order, and each adds to its own field. Most
// accesses miss the cache anyway, so parting the fields gains little.
#include "corpus.h"
#include <stdatomic.h>

enum { FLOWS = 100000 };

struct flow {
    _Atomic uint64_t received;
    APART _Atomic uint64_t sent;
};

static struct flow *flows[FLOWS];
static char *labels[FLOWS];

static uint64_t count_received(int worker) {
    (void)worker;
    uint64_t passes = 0;
    for (; running(); passes++) {
        for (int i = 0; i < FLOWS; i++) {
            atomic_fetch_add_explicit(&flows[i]->received, 1, memory_order_relaxed);
        }
    }
    return passes;
}

static uint64_t count_sent(int worker) {
    (void)worker;
    uint64_t passes = 0;
    for (; running(); passes++) {
        for (int i = 0; i < FLOWS; i++) {
            atomic_fetch_add_explicit(&flows[i]->sent, 1, memory_order_relaxed);
        }
    }
    return passes;
}

int main(int argc, char **argv) {
    static uint32_t order[FLOWS];
    shuffle(order, FLOWS);
    struct extent heap = {0};
    uint64_t state = 1;
    for (int i = 0; i < FLOWS; i++) {
        struct flow *flow = aligned_alloc(alignof(struct flow), sizeof *flow);
        *flow = (struct flow){0};
        extend(&heap, flow, sizeof *flow);
        flows[order[i]] = flow;
        labels[i] = malloc(40 + random_below(&state, 100));
        consume((uintptr_t)labels[i]);
    }
    print_culprit_extent(heap);
    start_clock(argc, argv);
    run_pair(count_received, count_sent);
}

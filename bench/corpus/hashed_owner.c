// A hash gives each of 32,768 counters to one thread, so no byte is shared and every line is. The
// twin gives each thread a contiguous half.
#include "corpus.h"
#include <stdatomic.h>

enum { KEYS = 32768, OWNED = KEYS / WORKERS };

alignas(LINE_SIZE) _Atomic uint64_t uses[KEYS];
static uint32_t keys_by_owner[KEYS];

static uint64_t count_uses(int worker) {
    const uint32_t *owned = &keys_by_owner[worker * OWNED];
    uint64_t events = 0;
    for (uint64_t state = worker; running(); events++) {
        const uint32_t key = owned[random_below(&state, OWNED)];
        atomic_fetch_add_explicit(&uses[key], 1, memory_order_relaxed);
    }
    return events;
}

int main(int argc, char **argv) {
#ifdef FIXED
    for (uint32_t key = 0; key < KEYS; key++) {
        keys_by_owner[key] = key;
    }
#else
    shuffle(keys_by_owner, KEYS);
#endif
    print_culprit(uses, sizeof uses);
    start_clock(argc, argv);
    run_pair(count_uses, count_uses);
}

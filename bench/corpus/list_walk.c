// One thread follows the links of a ring of timers, while another counts ticks beside each link.
// After each pass both add to one total, which is truly shared in both twins.
#include "corpus.h"
#include <stdatomic.h>

enum { TIMERS = 64 };

struct timer {
    alignas(LINE_SIZE) const struct timer *next;
    APART uint64_t ticks;
} timers[TIMERS];

struct {
    alignas(LINE_SIZE) _Atomic uint64_t passes;
} total;

OUT_OF_LINE static uint64_t length(const struct timer *first) {
    uint64_t count = 1;
    for (const struct timer *timer = first->next; timer != first; timer = timer->next) {
        count++;
    }
    return count;
}

OUT_OF_LINE static void tick(struct timer *all) {
    for (int i = 0; i < TIMERS; i++) {
        all[i].ticks++;
    }
}

static uint64_t make_passes(int worker) {
    uint64_t passes = 0;
    for (; running(); passes++) {
        if (worker == 0) {
            consume(length(timers));
        } else {
            tick(timers);
        }
        atomic_fetch_add_explicit(&total.passes, 1, memory_order_relaxed);
    }
    return passes;
}

int main(int argc, char **argv) {
    uint32_t order[TIMERS] = {0};
    shuffle(order, TIMERS);
    for (int i = 0; i < TIMERS; i++) {
        timers[order[i]].next = &timers[order[(i + 1) % TIMERS]];
    }
    print_culprit(timers, sizeof timers);
    start_clock(argc, argv);
    run_pair(make_passes, make_passes);
}

// Two threads count into neighbouring slots, and trade slots every few milliseconds. Over a run
// both write every byte, but at any moment the sharing is false.
#include "corpus.h"
#include <stdatomic.h>
#include <time.h>

enum { LEASE_NANOSECONDS = 3000000, EVENTS_PER_CHECK = 256 };

struct slot {
    APART _Atomic uint64_t events;
};

alignas(LINE_SIZE) struct slot slots[WORKERS];

static struct slot *leased_slot(int worker) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return &slots[(now.tv_nsec / LEASE_NANOSECONDS + worker) % WORKERS];
}

static uint64_t handle_events(int worker) {
    uint64_t checks = 0;
    for (; running(); checks++) {
        struct slot *slot = leased_slot(worker);
        for (int event = 0; event < EVENTS_PER_CHECK; event++) {
            scramble(atomic_fetch_add(&slot->events, 1), 8);
        }
    }
    return checks;
}

int main(int argc, char **argv) {
    print_culprit(slots, sizeof slots);
    start_clock(argc, argv);
    run_pair(handle_events, handle_events);
}

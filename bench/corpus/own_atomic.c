// One thread draws tickets from an atomic all the time, and another once in tens of microseconds.
// The atomic is slow anyway: the twin gives each its own, and gains nothing.
#include "corpus.h"
#include <stdatomic.h>

struct dispenser {
    alignas(LINE_SIZE) _Atomic uint64_t next_ticket;
} dispensers[COPIES];

static uint64_t draw_often(int worker) {
    struct dispenser *dispenser = &dispensers[worker % COPIES];
    uint64_t tickets = 0;
    for (; running(); tickets++) {
        atomic_fetch_add(&dispenser->next_ticket, 1);
    }
    return tickets;
}

static uint64_t draw_seldom(int worker) {
    uint64_t tickets = 0;
    for (; running(); tickets++) {
        scramble(atomic_fetch_add(&dispensers[worker % COPIES].next_ticket, 1), 30000);
    }
    return tickets;
}

int main(int argc, char **argv) {
    print_culprit(dispensers, sizeof dispensers);
    start_clock(argc, argv);
    run_pair(draw_often, draw_seldom);
}

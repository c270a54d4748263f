// Two threads add to neighbouring counters, but only while they hold one mutex, for under a
// millisecond a turn. They never write at once, so the padded twin gains nothing.
#include "corpus.h"
#include <stdatomic.h>

enum { ROWS_PER_TURN = 100000 };

struct {
    alignas(LINE_SIZE) _Atomic uint64_t inserted;
    APART _Atomic uint64_t deleted;
} rows;

struct {
    alignas(LINE_SIZE) pthread_mutex_t lock;
} journal = {PTHREAD_MUTEX_INITIALIZER};

static uint64_t apply_batches(int worker) {
    _Atomic uint64_t *changed = worker == 0 ? &rows.inserted : &rows.deleted;
    uint64_t batches = 0;
    for (; running(); batches++) {
        pthread_mutex_lock(&journal.lock);
        for (int row = 0; row < ROWS_PER_TURN; row++) {
            atomic_fetch_add_explicit(changed, 1, memory_order_relaxed);
        }
        pthread_mutex_unlock(&journal.lock);
        scramble(batches, 6 * ROWS_PER_TURN);
    }
    return batches;
}

int main(int argc, char **argv) {
    print_culprit(&rows, sizeof rows);
    start_clock(argc, argv);
    run_pair(apply_batches, apply_batches);
}

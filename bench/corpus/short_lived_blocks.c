// Every query gets a new block and two new threads, which count into neighbouring words of it for
// under a millisecond. The blocks are kept, so no line is used twice.
#include "corpus.h"
#include <stdatomic.h>

enum { ROWS = 40000 };

struct tally {
    APART _Atomic uint64_t matches;
};

struct query {
    alignas(LINE_SIZE) struct tally tallies[WORKERS];
    alignas(LINE_SIZE) struct query *previous;
};

static void *scan(void *argument) {
    struct tally *tally = argument;
    for (int row = 0; row < ROWS; row++) {
        atomic_fetch_add_explicit(&tally->matches, 1, memory_order_relaxed);
    }
    return NULL;
}

static void execute(struct query *query) {
    pthread_t threads[WORKERS];
    for (int worker = 0; worker < WORKERS; worker++) {
        threads[worker] = spawn("scan", worker, scan, &query->tallies[worker]);
    }
    for (int worker = 0; worker < WORKERS; worker++) {
        pthread_join(threads[worker], NULL);
    }
}

int main(int argc, char **argv) {
    start_clock(argc, argv);
    struct extent heap = {0};
    uint64_t queries = 0;
    for (struct query *latest = NULL; running(); queries++) {
        struct query *query = allocate_lines(sizeof *query);
        query->previous = latest;
        latest = query;
        extend(&heap, query, sizeof *query);
        execute(query);
    }
    print_culprit_extent(heap);
    print_work(queries);
}

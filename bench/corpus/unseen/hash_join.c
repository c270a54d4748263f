// Each thread probes and marks its own partition of a hash table that overflows the first cache.
// The partitions' descriptors are neighbours but only read, so the padded twin gains nothing.
#include "../corpus.h"
#include <stdatomic.h>

enum { BUCKETS = 1 << 14 };

struct bucket {
    uint32_t next;
    _Atomic uint32_t matches;
};

struct partition {
    APART struct bucket *buckets;
    uint32_t count;
};

alignas(LINE_SIZE) struct partition partitions[WORKERS];

OUT_OF_LINE static void probe(const struct partition *partition, uint64_t *keys) {
    const struct bucket *first = &partition->buckets[random_below(keys, partition->count)];
    atomic_fetch_add(&partition->buckets[first->next].matches, 1);
}

static uint64_t join(int worker) {
    uint64_t rows = 0;
    for (uint64_t keys = worker; running(); rows++) {
        probe(&partitions[worker], &keys);
        keys = scramble(keys, 10);
    }
    return rows;
}

int main(int argc, char **argv) {
    struct bucket *table = allocate_lines(sizeof *table * WORKERS * BUCKETS);
    uint64_t state = 1;
    for (int i = 0; i < WORKERS * BUCKETS; i++) {
        table[i].next = random_below(&state, BUCKETS);
    }
    for (int worker = 0; worker < WORKERS; worker++) {
        partitions[worker] = (struct partition){&table[worker * BUCKETS], BUCKETS};
    }
    print_culprit(partitions, sizeof partitions);
    start_clock(argc, argv);
    run_pair(join, join);
}

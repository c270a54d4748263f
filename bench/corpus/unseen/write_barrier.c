// A collector's write barrier stores one byte for each 512 bytes of heap. Threads get the heap in
// alternate chunks of 4 KiB, so their cards share lines. The twin gives each one half.
#include "../corpus.h"

enum { HEAP_SIZE = 1 << 18, CHUNK_SIZE = 4096, CARD_SIZE = 512 };

struct object {
    struct object *reference;
    uint64_t hash;
};

enum {
    CHUNK_OBJECTS = CHUNK_SIZE / sizeof(struct object),
    OWN_CHUNKS = HEAP_SIZE / CHUNK_SIZE / WORKERS,
};

alignas(LINE_SIZE) struct object heap[HEAP_SIZE / sizeof(struct object)];
alignas(LINE_SIZE) uint8_t cards[HEAP_SIZE / CARD_SIZE];

OUT_OF_LINE static void store_reference(struct object *holder, struct object *target) {
    holder->reference = target;
    cards[(holder - heap) * sizeof *holder / CARD_SIZE] = 1;
}

static struct object *own_object(int worker, uint64_t *state) {
#ifdef FIXED
    const uint32_t chunk = worker * OWN_CHUNKS + random_below(state, OWN_CHUNKS);
#else
    const uint32_t chunk = random_below(state, OWN_CHUNKS) * WORKERS + worker;
#endif
    return &heap[chunk * CHUNK_OBJECTS + random_below(state, CHUNK_OBJECTS)];
}

static uint64_t mutate(int worker) {
    uint64_t stores = 0;
    for (uint64_t state = worker; running(); stores++) {
        struct object *holder = own_object(worker, &state);
        holder->hash = scramble(holder->hash, 4);
        store_reference(holder, own_object(worker, &state));
    }
    return stores;
}

int main(int argc, char **argv) {
    print_culprit(cards, sizeof cards);
    start_clock(argc, argv);
    run_pair(mutate, mutate);
}

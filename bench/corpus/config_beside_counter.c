// Both threads read constant settings for every item, and add to one counter in the same line after
// every batch. The twin parts the two, and the counter stays truly shared.
#include "corpus.h"
#include <stdatomic.h>

enum { BATCH = 16 };

struct encoder {
    alignas(LINE_SIZE) uint64_t salt;
    uint64_t mask;
    APART _Atomic uint64_t batches;
} encoder = {.salt = 77, .mask = UINT64_MAX};

OUT_OF_LINE static uint64_t encode(const struct encoder *settings, uint64_t item) {
    return scramble((item ^ settings->salt) & settings->mask, 3);
}

static uint64_t encode_batches(int worker) {
    uint64_t batches = 0;
    for (uint64_t item = worker; running(); batches++) {
        for (int i = 0; i < BATCH; i++) {
            item = encode(&encoder, item);
        }
        atomic_fetch_add_explicit(&encoder.batches, 1, memory_order_relaxed);
    }
    return batches;
}

int main(int argc, char **argv) {
    print_culprit(&encoder, sizeof encoder);
    start_clock(argc, argv);
    run_pair(encode_batches, encode_batches);
}

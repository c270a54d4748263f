// Both threads do nothing but take one lock. The twin gives each its own.
#include "corpus.h"

struct gate {
    alignas(LINE_SIZE) pthread_mutex_t lock;
} gates[COPIES];

static uint64_t pass(int worker) {
    struct gate *gate = &gates[worker % COPIES];
    uint64_t passes = 0;
    for (; running(); passes++) {
        pthread_mutex_lock(&gate->lock);
        pthread_mutex_unlock(&gate->lock);
    }
    return passes;
}

int main(int argc, char **argv) {
    for (int copy = 0; copy < COPIES; copy++) {
        pthread_mutex_init(&gates[copy].lock, NULL);
    }
    print_culprit(gates, sizeof gates);
    start_clock(argc, argv);
    run_pair(pass, pass);
}

// Two stages write different fields of two large buffers, which they swap at a barrier. They are
// never in one buffer at once, and the padded twin is several times slower.
#include "corpus.h"

enum { READINGS = 500000 };

struct reading {
    double measured;
    APART double smoothed;
};

static struct reading *buffers;
static struct phases phases;

static struct reading *buffer(uint64_t number) { return &buffers[number % 2 * READINGS]; }

OUT_OF_LINE static void measure(struct reading *readings) {
    for (int i = 0; i < READINGS; i++) {
        readings[i].measured = readings[i].measured / 2 + i;
    }
}

OUT_OF_LINE static void smooth(struct reading *readings) {
    for (int i = 0; i < READINGS; i++) {
        readings[i].smoothed = readings[i].smoothed / 4 + i;
    }
}

static uint64_t run_stage(int worker) {
    uint64_t frames = 0;
    do {
        (worker == 0 ? measure : smooth)(buffer(frames++ + worker));
    } while (next_phase(&phases));
    return frames;
}

int main(int argc, char **argv) {
    const size_t size = 2 * sizeof(struct reading) * READINGS;
    buffers = allocate_lines(size);
    pthread_barrier_init(&phases.barrier, NULL, WORKERS);
    print_culprit(buffers, size);
    start_clock(argc, argv);
    run_pair(run_stage, run_stage);
}

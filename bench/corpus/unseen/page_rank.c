// Each thread gathers the new ranks of its half of a graph from the old ranks of any vertex. The
// new rank lies beside the old, which the other thread reads. The twin moves it to its own array.
#include "../corpus.h"

enum { VERTICES = 4096, OWNED = VERTICES / WORKERS, DEGREE = 6, SWEEPS_PER_STEP = 128 };

struct vertex {
    float rank;
#ifndef FIXED
    float gathered;
#endif
};

alignas(LINE_SIZE) struct vertex vertices[VERTICES];
static uint16_t sources[VERTICES][DEGREE];
static struct phases phases;

static float *gathered(int vertex) {
#ifdef FIXED
    alignas(LINE_SIZE) static float sums[VERTICES];
    return &sums[vertex];
#else
    return &vertices[vertex].gathered;
#endif
}

OUT_OF_LINE static void gather(int first) {
    for (int vertex = first; vertex < first + OWNED; vertex++) {
        float sum = 0;
        for (int edge = 0; edge < DEGREE; edge++) {
            sum += vertices[sources[vertex][edge]].rank;
        }
        *gathered(vertex) = (*gathered(vertex) + 0.15F + 0.85F * sum / DEGREE) / 2;
    }
}

static uint64_t iterate(int worker) {
    const int first = worker * OWNED;
    uint64_t steps = 0;
    do {
        for (int sweep = 0; sweep < SWEEPS_PER_STEP; sweep++) {
            gather(first);
        }
        pthread_barrier_wait(&phases.barrier);
        for (int vertex = first; vertex < first + OWNED; vertex++) {
            vertices[vertex].rank = *gathered(vertex);
        }
        steps++;
    } while (next_phase(&phases));
    return steps;
}

int main(int argc, char **argv) {
    uint64_t state = 1;
    for (int vertex = 0; vertex < VERTICES; vertex++) {
        for (int edge = 0; edge < DEGREE; edge++) {
            sources[vertex][edge] = random_below(&state, VERTICES);
        }
    }
    pthread_barrier_init(&phases.barrier, NULL, WORKERS);
    print_culprit(vertices, sizeof vertices);
    start_clock(argc, argv);
    run_pair(iterate, iterate);
}

// Each thread integrates one contiguous half of an array that starts mid-line, as malloc's do. Only
// the line at the border is shared, so the padded twin gains nothing.
#include "corpus.h"

enum { SPRINGS = 8192, HALF = SPRINGS / WORKERS };

struct spring {
    APART double stretch;
    double speed;
};

struct {
    alignas(LINE_SIZE) char header[16];
    struct spring springs[SPRINGS];
} mesh;

OUT_OF_LINE static void relax(struct spring *springs) {
    for (struct spring *spring = springs; spring < springs + HALF; spring++) {
        const double force = spring->stretch / (1 + spring->stretch * spring->stretch);
        spring->speed -= force / 1024;
        spring->stretch += spring->speed / 1024;
    }
}

static uint64_t integrate(int worker) {
    uint64_t steps = 0;
    for (; running(); steps++) {
        relax(&mesh.springs[worker * HALF]);
    }
    return steps;
}

int main(int argc, char **argv) {
    for (int i = 0; i < SPRINGS; i++) {
        mesh.springs[i] = (struct spring){.stretch = i, .speed = 1};
    }
    print_culprit(&mesh, sizeof mesh);
    start_clock(argc, argv);
    run_pair(integrate, integrate);
}

// Threads claim 64 rows of a matrix at a time from one cursor. The cursor and the lines at the
// borders change hands too seldom to matter, so the padded twin gains nothing.
#include "corpus.h"
#include <stdatomic.h>

enum { ROWS = 2048, COLUMNS = 64, CHUNK = 64 };

struct product {
    APART double value;
};

struct {
    alignas(LINE_SIZE) _Atomic uint64_t claimed;
    alignas(LINE_SIZE) double weights[COLUMNS];
    double matrix[ROWS][COLUMNS];
    uint64_t generation;
    struct product products[ROWS];
} job;

OUT_OF_LINE static void multiply(int first_row) {
    for (int row = first_row; row < first_row + CHUNK; row++) {
        double sum = 0;
        for (int column = 0; column < COLUMNS; column++) {
            sum = sum / 2 + job.matrix[row][column] * job.weights[column];
        }
        job.products[row].value = sum;
    }
}

static uint64_t take_chunks(int worker) {
    (void)worker;
    uint64_t chunks = 0;
    for (; running(); chunks++) {
        multiply((int)(atomic_fetch_add(&job.claimed, CHUNK) % ROWS));
    }
    return chunks;
}

int main(int argc, char **argv) {
    for (int column = 0; column < COLUMNS; column++) {
        job.weights[column] = column;
        for (int row = 0; row < ROWS; row++) {
            job.matrix[row][column] = row + column;
        }
    }
    print_culprit(&job, sizeof job);
    start_clock(argc, argv);
    run_pair(take_chunks, take_chunks);
}

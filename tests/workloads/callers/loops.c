/* OpenMP loops: threads that count in neighbouring rows or, with -DDYNAMIC, take single iterations. */
#include "workload.h"

#include <omp.h>

enum { ROW = 8, ITERATIONS = 1 << 20 };

static NOINLINE void tally(int *bins)
{
#ifdef DYNAMIC
#pragma omp parallel for schedule(dynamic, 1) num_threads(2)
    for (int at = 0; at < ITERATIONS; at++)
        __asm__ volatile("" : : "r"(bins));
#else
#pragma omp parallel num_threads(2)
    {
        volatile int *mine = bins + omp_get_thread_num() * ROW;
        for (int at = 0; at < ITERATIONS; at++)
            mine[at % ROW]++;
    }
#endif
}

int main(void)
{
    int *bins = aligned_alloc(LINE_SIZE, LINE_SIZE);
    say_ready();
    for (double end = omp_get_wtime() + 120; omp_get_wtime() < end;)
        tally(bins);
    free(bins);
}

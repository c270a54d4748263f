/* False sharing just above the stack pointer of one of the two threads. */
#include "workload.h"

static NOINLINE void *count(void *slot)
{
    for (int *counter = slot;;)
        __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
    return slot;
}

static void *lend_and_count(void *unused)
{
    _Alignas(16) int counts[2] = {0};
    spawn("borrower", 1, count, &counts[1]);
    count(&counts[0]);
    return unused;
}

int main(int argc, char **argv)
{
    spawn("owner", 0, lend_and_count, NULL);
    return run(argc, argv);
}

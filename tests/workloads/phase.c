/* Works on one global for some milliseconds of CPU time, then becomes the rest of its arguments.
 *
 * -DNAME=x calls the global x and its function work_on_x. Builds differ in nothing else, so one
 * has its code and data exactly where another had them, and a stale name would show. */
#include <time.h>

#include "workload.h"

#define JOIN(a, b) a##b
#define WORK_ON(name) JOIN(work_on_, name)

struct counter {
    LINE_ALIGNED uint64_t hits;
} NAME;

#ifdef MARK
struct marks {
    LINE_ALIGNED volatile uint64_t first;
    LINE_ALIGNED volatile uint64_t second;
};
static struct marks marks;
#endif

static NOINLINE void WORK_ON(NAME)(void)
{
    for (int i = 0; i < 100000; i++) {
#ifdef MARK
        /* Builds with different marks look the same near the instruction that gets the samples. */
        marks.MARK = 1;
        __asm__ volatile(".rept 16\n nop\n .endr" ::: "memory");
#endif
        __atomic_fetch_add(&NAME.hits, 1, __ATOMIC_SEQ_CST);
    }
}

/* The entry point when built as a library. */
void work(long milliseconds)
{
    clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);
    while (clock() < end)
        WORK_ON(NAME)();
}

int main(int argc, char **argv)
{
    require(argc > 1, "run without a number of milliseconds");
    say_ready();
    work(atol(argv[1]));
    if (argc > 2)
        require(execv(argv[2], argv + 2) == 0, "become the next program");
    return 0;
}

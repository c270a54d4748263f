/* A hot read beside a field that is written too seldom for a timer to see much of it.
 *
 * With -DEXCLUSIVE the writer is far too slow to matter, and uses a load/store-exclusive loop, which
 * fails whenever it traps. The program then prints the most failures in a row. SIGUSR1 ends it. */
#include "workload.h"

#include <signal.h>

volatile struct limiter {
    uint64_t rate;
    uint32_t burst;
    uint32_t last_refill;
} limiter LINE_ALIGNED;

static volatile uint64_t most_failures LINE_ALIGNED;

#ifdef EXCLUSIVE
enum { PAUSE = 50000 };

static NOINLINE void refill(uint32_t now)
{
    uint64_t attempts = 0;
    uint32_t scratch;
    __asm__ volatile("1: add %0, %0, 1; ldxr %w1, %2; stxr %w1, %w3, %2; cbnz %w1, 1b"
                     : "+r"(attempts), "=&r"(scratch), "+Q"(limiter.last_refill)
                     : "r"(now));
    if (attempts - 1 > most_failures)
        most_failures = attempts - 1;
}
#else
enum { PAUSE = 500 };

static NOINLINE void refill(uint32_t now)
{
    limiter.last_refill = now;
}
#endif

static void *keep_refilling(void *unused)
{
    for (uint32_t now = 0;; now++) {
        for (int spin = 0; spin < PAUSE; spin++)
            __asm__ volatile("");
        refill(now);
    }
    return unused;
}

static void *admit(void *unused)
{
    for (;;)
        (void)limiter.rate;
    return unused;
}

static void wake(int signal)
{
    (void)signal;
}

int main(int argc, char **argv)
{
    signal(SIGUSR1, wake);
    spawn("admit", 0, admit, NULL);
    spawn("refill", 1, keep_refilling, NULL);
    run(argc, argv);
    printf("%llu\n", (unsigned long long)most_failures);
}

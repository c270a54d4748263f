/* A hot read beside a field that is written too seldom for a timer to see much of it, in threads
 * that each hold -DHELD watchpoints, as under a debugger. */
#include <errno.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>

#include "workload.h"

#ifndef HELD
#define HELD 2
#endif

/* The written word is the last, so that rounds with few slots must go over the whole line. */
volatile struct limiter {
    uint64_t rate;
    uint64_t bursts[6];
    uint64_t last_refill;
} limiter LINE_ALIGNED;

static uint64_t never_written[HELD] LINE_ALIGNED;
static pthread_barrier_t all_held;

static void watch(const uint64_t *word)
{
    struct perf_event_attr attributes = {
        .type = PERF_TYPE_BREAKPOINT,
        .size = sizeof attributes,
        .bp_type = HW_BREAKPOINT_W,
        .bp_addr = (uintptr_t)word,
        .bp_len = sizeof *word,
        .exclude_kernel = 1,
    };
    /* The profiler of another test may have the slots for a moment. */
    for (int tries = 0; syscall(SYS_perf_event_open, &attributes, 0, -1, -1, 0) < 0; tries++) {
        require(errno == ENOSPC && tries < 10000, "set a watchpoint");
        usleep(1000);
    }
}

static void hold_slots(void)
{
    for (int slot = 0; slot < HELD; slot++)
        watch(&never_written[slot]);
    pthread_barrier_wait(&all_held);
}

static void *refill(void *unused)
{
    hold_slots();
    for (uint64_t now = 0;; now++) {
        for (int spin = 0; spin < 2000; spin++)
            __asm__ volatile("");
        limiter.last_refill = now;
    }
    return unused;
}

static void *admit(void *unused)
{
    hold_slots();
    for (;;)
        (void)limiter.rate;
    return unused;
}

int main(int argc, char **argv)
{
    pthread_barrier_init(&all_held, NULL, 3);
    spawn("admit", 0, admit, NULL);
    spawn("refill", 1, refill, NULL);
    pthread_barrier_wait(&all_held);
    return run(argc, argv);
}

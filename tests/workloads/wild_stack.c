/* Computes for some milliseconds of CPU time with a stack pointer at which nothing is mapped. */
#include <time.h>

#include "workload.h"

static NOINLINE void spin(void)
{
    long saved, turns = 1000000, wild = 0xdead0000;
#ifdef __x86_64__
    __asm__ volatile("mov %%rsp, %0; mov %2, %%rsp; 1: dec %1; jnz 1b; mov %0, %%rsp"
                     : "=&r"(saved), "+r"(turns) : "r"(wild) : "cc");
#else
    __asm__ volatile("mov %0, sp; mov sp, %2; 1: subs %1, %1, 1; b.ne 1b; mov sp, %0"
                     : "=&r"(saved), "+r"(turns) : "r"(wild) : "cc");
#endif
}

int main(int argc, char **argv)
{
    require(argc > 1, "run without a number of milliseconds");
    say_ready();
    while (clock() < atol(argv[1]) * (CLOCKS_PER_SEC / 1000))
        spin();
    return 0;
}

/* Prints the nanoseconds that a malloc and its free take, over one second. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(void)
{
    long calls = 0;
    double start = now_ns();
    while (now_ns() - start < 1e9)
        for (int turn = 0; turn < 1000; turn++, calls++) {
            void *volatile block = malloc(48);
            free(block);
        }
    printf("%.0f\n", (now_ns() - start) / calls);
}

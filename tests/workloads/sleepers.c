/* A thousand threads, of which only the last one works. */
#include "workload.h"

enum { THREADS = 1000 };

static void *sleep_for_ever(void *unused)
{
    (void)unused;
    for (;;)
        pause();
    return NULL;
}

static void *count(void *unused)
{
    (void)unused;
    for (volatile unsigned long steps = 0;; steps++) {
    }
    return NULL;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < THREADS; i++) {
        pthread_t thread;
        require(pthread_create(&thread, NULL, sleep_for_ever, NULL) == 0, "start a thread");
    }
    spawn("counter", 0, count, NULL);
    return run(argc, argv);
}

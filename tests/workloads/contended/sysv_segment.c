/* False sharing between two processes that see one SysV segment at different addresses.
 * It prints the producer's address, and then the consumer's. */
#include <sys/shm.h>

#include "workload.h"

struct queue {
    volatile uint64_t produced;
    volatile uint64_t consumed;
};

static struct queue *attach(int segment)
{
    void *address = shmat(segment, NULL, 0);
    require((intptr_t)address != -1, "attach the segment");
    return address;
}

static void *produce(void *segment)
{
    struct queue *queue = segment;
    for (;;)
        queue->produced++;
    return NULL;
}

static void *consume(void *segment)
{
    struct queue *queue = segment;
    for (;;)
        queue->consumed++;
    return NULL;
}

int main(int argc, char **argv)
{
    int segment = shmget(IPC_PRIVATE, sizeof(struct queue), 0600);
    struct queue *first = attach(segment), *second = attach(segment);
    /* It lasts until its last user is gone. */
    shmctl(segment, IPC_RMID, NULL);
    printf("%p %p\n", (void *)first, (void *)second);
    /* Or the child would print them again. */
    fflush(stdout);

    if (fork()) {
        shmdt(second);
        spawn("producer", 0, produce, first);
    } else {
        shmdt(first);
        spawn("consumer", 1, consume, second);
    }
    return run(argc, argv);
}

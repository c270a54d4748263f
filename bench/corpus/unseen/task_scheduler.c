// Each thread pushes and pops tasks on its own stack under a spin lock, and now and then steals
// from the other's. The stacks' headers share a line, and the thefts stay in the twin.
#include "../corpus.h"

enum { CAPACITY = 256, FAN_OUT = 8, TASKS_PER_THEFT = 128, TASK_ROUNDS = 120 };

struct run_queue {
    APART pthread_spinlock_t lock;
    uint32_t length;
    uint64_t *tasks;
};

alignas(LINE_SIZE) struct run_queue queues[WORKERS];

OUT_OF_LINE static void push(struct run_queue *queue, uint64_t task) {
    pthread_spin_lock(&queue->lock);
    queue->tasks[queue->length++] = task;
    pthread_spin_unlock(&queue->lock);
}

OUT_OF_LINE static bool pop(struct run_queue *queue, uint64_t *task) {
    pthread_spin_lock(&queue->lock);
    const bool has_task = queue->length > 0;
    if (has_task) {
        *task = queue->tasks[--queue->length];
    }
    pthread_spin_unlock(&queue->lock);
    return has_task;
}

static uint64_t schedule(int worker) {
    uint64_t finished = 0;
    for (uint64_t task = worker; running(); finished++) {
        const bool steals = finished % TASKS_PER_THEFT == 0;
        if (!(steals && pop(&queues[1 - worker], &task)) && !pop(&queues[worker], &task)) {
            for (int child = 0; child < FAN_OUT; child++) {
                push(&queues[worker], task + child);
            }
        }
        task = scramble(task, TASK_ROUNDS);
    }
    return finished;
}

int main(int argc, char **argv) {
    for (int worker = 0; worker < WORKERS; worker++) {
        pthread_spin_init(&queues[worker].lock, PTHREAD_PROCESS_PRIVATE);
        queues[worker].tasks = allocate_lines(CAPACITY * sizeof(uint64_t));
    }
    print_culprit(queues, sizeof queues);
    start_clock(argc, argv);
    run_pair(schedule, schedule);
}

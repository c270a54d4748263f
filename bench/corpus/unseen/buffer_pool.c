// Threads take message buffers from one free list under a spin lock. The twin has a pool for each.
#include "../corpus.h"

enum { BUFFERS = 8, WORDS = 7 };

struct buffer {
    alignas(LINE_SIZE) struct buffer *next_free;
    uint64_t words[WORDS];
};

struct pool {
    alignas(LINE_SIZE) pthread_spinlock_t lock;
    struct buffer *first_free;
    struct buffer buffers[BUFFERS];
} pools[COPIES];

OUT_OF_LINE static struct buffer *acquire(struct pool *pool) {
    pthread_spin_lock(&pool->lock);
    struct buffer *buffer = pool->first_free;
    pool->first_free = buffer->next_free;
    pthread_spin_unlock(&pool->lock);
    return buffer;
}

OUT_OF_LINE static void release(struct pool *pool, struct buffer *buffer) {
    pthread_spin_lock(&pool->lock);
    buffer->next_free = pool->first_free;
    pool->first_free = buffer;
    pthread_spin_unlock(&pool->lock);
}

static uint64_t send_messages(int worker) {
    struct pool *pool = &pools[worker % COPIES];
    uint64_t messages = 0;
    for (uint64_t payload = worker; running(); messages++) {
        struct buffer *buffer = acquire(pool);
        for (int word = 0; word < WORDS; word++) {
            buffer->words[word] = payload = scramble(payload, 5);
        }
        release(pool, buffer);
    }
    return messages;
}

int main(int argc, char **argv) {
    for (struct pool *pool = pools; pool < pools + COPIES; pool++) {
        pthread_spin_init(&pool->lock, PTHREAD_PROCESS_PRIVATE);
        for (int i = 0; i < BUFFERS; i++) {
            release(pool, &pool->buffers[i]);
        }
    }
    print_culprit(pools, sizeof pools);
    start_clock(argc, argv);
    run_pair(send_messages, send_messages);
}

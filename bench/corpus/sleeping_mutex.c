// Four threads do most of their work under one mutex, and so mostly sleep. The twin gives each its
// own and is faster, but by waiting less: no layout would help.
#include "corpus.h"
#include <stdatomic.h>

enum { CLIENTS = 4, LOCKED_ROUNDS = 30000, UNLOCKED_ROUNDS = LOCKED_ROUNDS / 5 };

struct database {
    alignas(LINE_SIZE) pthread_mutex_t lock;
};

#ifdef FIXED
struct database databases[CLIENTS];
#else
struct database databases[1];
#endif

enum { DATABASES = sizeof databases / sizeof *databases };

static _Atomic uint64_t total;

static void *run_queries(void *argument) {
    struct database *database = argument;
    uint64_t queries = 0;
    for (; running(); queries++) {
        pthread_mutex_lock(&database->lock);
        scramble(queries, LOCKED_ROUNDS);
        pthread_mutex_unlock(&database->lock);
        scramble(queries, UNLOCKED_ROUNDS);
    }
    total += queries;
    return NULL;
}

int main(int argc, char **argv) {
    for (int i = 0; i < DATABASES; i++) {
        pthread_mutex_init(&databases[i].lock, NULL);
    }
    print_culprit(databases, sizeof databases);
    start_clock(argc, argv);
    pthread_t threads[CLIENTS];
    for (int i = 0; i < CLIENTS; i++) {
        threads[i] = spawn("client", i % WORKERS, run_queries, &databases[i % DATABASES]);
    }
    for (int i = 0; i < CLIENTS; i++) {
        pthread_join(threads[i], NULL);
    }
    print_work(total);
}

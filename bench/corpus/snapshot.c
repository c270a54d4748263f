// Processes scan every transaction's id in shared memory, and each writes its own horizon, which
// lies in the scanned array. The twin moves it out. Padding the elements would gain nothing.
#include "corpus.h"
#include <sys/mman.h>
#include <sys/wait.h>

enum { BACKENDS = 32 };

struct transaction {
    uint32_t id;
#ifndef FIXED
    uint32_t horizon;
#endif
    uint32_t flags;
};

struct backend {
    alignas(LINE_SIZE) uint64_t queries;
#ifdef FIXED
    uint32_t horizon;
#endif
};

struct cluster {
    struct transaction transactions[BACKENDS];
    struct backend backends[BACKENDS];
};

OUT_OF_LINE static void set_horizon(struct cluster *cluster, int backend, uint32_t horizon) {
#ifdef FIXED
    cluster->backends[backend].horizon = horizon;
#else
    cluster->transactions[backend].horizon = horizon;
#endif
}

OUT_OF_LINE static uint32_t oldest_running(const struct transaction *transactions) {
    uint32_t oldest = UINT32_MAX;
    for (int i = 0; i < BACKENDS; i++) {
        if (transactions[i].id != 0 && transactions[i].flags == 0 && transactions[i].id < oldest) {
            oldest = transactions[i].id;
        }
    }
    return oldest;
}

static void serve(struct cluster *cluster, int backend) {
    for (; running(); cluster->backends[backend].queries++) {
        set_horizon(cluster, backend, oldest_running(cluster->transactions));
        scramble(backend, 40);
        set_horizon(cluster, backend, 0);
    }
}

// The busy backends are far apart, so their writes never share a line.
static int backend_of(int worker) { return 2 + worker * BACKENDS / WORKERS; }

int main(int argc, char **argv) {
    struct cluster *cluster =
        mmap(NULL, sizeof *cluster, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(cluster != MAP_FAILED, "map shared memory");
    for (int worker = 0; worker < WORKERS; worker++) {
        if (fork() == 0) {
            pin(worker);
            start_clock(argc, argv);
            serve(cluster, backend_of(worker));
            _exit(0);
        }
    }
    while (wait(NULL) > 0) {
    }
    print_culprit(cluster->transactions, sizeof cluster->transactions);
    for (int worker = 0; worker < WORKERS; worker++) {
        print_work(cluster->backends[backend_of(worker)].queries);
    }
}

// What the corpus's C and C++ programs have in common. See README.md for what they print.
#pragma once

#include "workload.h"
#include <inttypes.h>
#include <signal.h>
#include <stdalign.h>
#include <stdbool.h>
#include <string.h>
#include <sys/time.h>

enum { WORKERS = 2 };

// Starts a new cache line, in the fixed twin only.
#ifdef FIXED
#define APART alignas(LINE_SIZE)
#else
#define APART
#endif

// How many there are of an object that is truly shared: the twin has one for each worker.
#ifdef FIXED
enum { COPIES = WORKERS };
#else
enum { COPIES = 1 };
#endif

// Stands for a function in another translation unit.
#define OUT_OF_LINE __attribute__((noipa))

// Works until time is up, and returns how many units of work it finished.
typedef uint64_t (*role)(int worker);

static struct {
    alignas(LINE_SIZE) bool expired;
} deadline;

static inline bool running(void) { return !__atomic_load_n(&deadline.expired, __ATOMIC_ACQUIRE); }

static inline void expire(int signal_number) {
    (void)signal_number;
    __atomic_store_n(&deadline.expired, true, __ATOMIC_RELEASE);
}

// Gives this process as many seconds as its first argument says.
static inline void start_clock(int argc, char **argv) {
    const long microseconds = (long)(1e6 * (argc > 1 ? strtod(argv[1], NULL) : 2));
    const struct itimerval once = {{0, 0}, {microseconds / 1000000, microseconds % 1000000}};
    require(signal(SIGALRM, expire) != SIG_ERR, "handle the alarm");
    require(setitimer(ITIMER_REAL, &once, NULL) == 0, "set the alarm");
}

static inline void print_culprit(const void *start, size_t size) {
    printf("culprit %" PRIuPTR " %zu\n", (uintptr_t)start, size);
}

// The least range of addresses that holds some scattered objects. It starts as zeroes.
struct extent {
    uintptr_t start, end;
};

static inline void extend(struct extent *extent, const void *object, size_t size) {
    const uintptr_t start = (uintptr_t)object;
    extent->start = extent->end == 0 || start < extent->start ? start : extent->start;
    extent->end = start + size > extent->end ? start + size : extent->end;
}

static inline void print_culprit_extent(struct extent extent) {
    print_culprit((const void *)extent.start, extent.end - extent.start);
}

static inline void print_work(uint64_t units) { printf("work %" PRIu64 "\n", units); }

// Keeps the calling thread on the `worker`th of the CPUs that it may use.
static inline void pin(int worker) {
    const cpu_set_t cpu = nth_cpu(worker);
    require(sched_setaffinity(0, sizeof cpu, &cpu) == 0, "pin a thread");
}

// Stands for computation in registers: about three cycles a round.
static inline uint64_t scramble(uint64_t value, int rounds) {
    for (int round = 0; round < rounds; round++) {
        value = value * 6364136223846793005U + 1442695040888963407U;
        __asm__ volatile("" : "+r"(value));
    }
    return value;
}

// Stands for a use of `value`, so that its computation stays.
static inline void consume(uint64_t value) { __asm__ volatile("" : : "r"(value)); }

// Advances `state`, and returns a pseudo-random number below `limit`.
static inline uint32_t random_below(uint64_t *state, uint32_t limit) {
    *state = scramble(*state, 1);
    return (uint32_t)((*state >> 32) * limit >> 32);
}

// Fills `order` with the numbers below `count`, in the same random order on every run.
static inline void shuffle(uint32_t *order, uint32_t count) {
    uint64_t state = count;
    for (uint32_t next = 0; next < count; next++) {
        const uint32_t place = random_below(&state, next + 1);
        order[next] = place == next ? next : order[place];
        order[place] = next;
    }
}

// Allocates zeroed cache lines that hold nothing else.
static inline void *allocate_lines(size_t size) {
    const size_t rounded = (size + LINE_SIZE - 1) / LINE_SIZE * LINE_SIZE;
    void *lines = aligned_alloc(LINE_SIZE, rounded);
    require(lines != NULL, "allocate memory");
    return memset(lines, 0, rounded);
}

// Keeps the workers of a program with phases in step.
struct phases {
    alignas(LINE_SIZE) pthread_barrier_t barrier;
    bool another;
};

// Waits for the other workers, and gives them all one answer: whether there is time for more.
static inline bool next_phase(struct phases *phases) {
    if (pthread_barrier_wait(&phases->barrier) != 0) {
        phases->another = running();
    }
    pthread_barrier_wait(&phases->barrier);
    return phases->another;
}

struct worker {
    role work;
    int index;
    uint64_t done;
    pthread_t thread;
};

static inline void *play(void *argument) {
    struct worker *worker = (struct worker *)argument;
    worker->done = worker->work(worker->index);
    return NULL;
}

// Runs two roles on a CPU each, and prints their work.
static inline void run_pair(role first, role second) {
    struct worker workers[WORKERS] = {{first, 0, 0, 0}, {second, 1, 0, 0}};
    for (int i = 0; i < WORKERS; i++) {
        workers[i].thread = spawn(i == 0 ? "first" : "second", i, play, &workers[i]);
    }
    for (int i = 0; i < WORKERS; i++) {
        require(pthread_join(workers[i].thread, NULL) == 0, "join a thread");
        print_work(workers[i].done);
    }
}

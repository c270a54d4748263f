// Measures the time that is taken from it. Throughput varies too much to show 1%, so each thread
// times a short step over and over, and adds up by how much the slow ones exceed the median.
//
// Usage: gaps compute|contend|switch|wake SECONDS
#include "../corpus/corpus.h"
#include <fcntl.h>
#include <string.h>
#include <time.h>

enum {
    BIN_NS = 4,
    // Less than any interrupt takes.
    SHORTEST_GAP_NS = 1500,
    // A longer gap is another task's turn, or the host's.
    LONGEST_GAP_NS = 250000,
    BINS = LONGEST_GAP_NS / BIN_NS,
    WARM_UP_US = 3000000,
};

struct timer {
    alignas(LINE_SIZE) void (*step)(struct timer *);
    int index;
    int to_partner[2];
    int from_partner[2];
    uint64_t steps[BINS];
};

static struct timer timers[WORKERS];
static struct {
    alignas(LINE_SIZE) volatile uint64_t words[WORKERS];
    alignas(LINE_SIZE) volatile bool measuring;
} shared;

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void compute(struct timer *timer) {
    volatile uint64_t words[8] = {0};
    for (int i = 0; i < 32; i++) {
        words[i % 8] += scramble(timer->index, 2);
    }
}

// The hottest word that a watchpoint could be put on.
static void contend(struct timer *timer) {
    for (int i = 0; i < 32; i++) {
        shared.words[timer->index]++;
    }
}

static void call_partner(struct timer *timer) {
    char byte = 0;
    require(write(timer->to_partner[1], &byte, 1) == 1, "write to a pipe");
    require(read(timer->from_partner[0], &byte, 1) == 1, "read from a pipe");
}

static void *answer(void *argument) {
    const struct timer *timer = argument;
    for (char byte = 0; read(timer->to_partner[0], &byte, 1) == 1;) {
        require(write(timer->from_partner[1], &byte, 1) == 1, "write to a pipe");
    }
    return NULL;
}

// How long this thread has waited for its CPU since the last call.
static uint64_t new_wait_ns(int schedstat, uint64_t *total_ns) {
    char text[64] = {0};
    require(pread(schedstat, text, sizeof text - 1, 0) > 0, "read the scheduler's statistics");
    const uint64_t before = *total_ns;
    *total_ns = strtoull(strchr(text, ' '), NULL, 10);
    return *total_ns - before;
}

// The profiler's turns are counted by their CPU time, so they are taken out of the gaps. A step that
// switches by itself cannot tell them from its partner's.
static void *time_steps(void *argument) {
    struct timer *timer = argument;
    const int schedstat = open("/proc/thread-self/schedstat", O_RDONLY);
    uint64_t waited_ns = 0;
    for (uint64_t before = now_ns(); running();) {
        timer->step(timer);
        uint64_t after = now_ns();
        uint64_t took = after - before;
        if (timer->step != call_partner && took >= SHORTEST_GAP_NS) {
            const uint64_t wait = new_wait_ns(schedstat, &waited_ns);
            took -= wait < took ? wait : 0;
            after = now_ns();
        }
        if (shared.measuring && took < LONGEST_GAP_NS) {
            timer->steps[took / BIN_NS]++;
        }
        before = after;
    }
    close(schedstat);
    return NULL;
}

static void start(int index, void (*step)(struct timer *), int partner_cpu) {
    struct timer *timer = &timers[index];
    timer->index = index;
    timer->step = step;
    if (step == call_partner) {
        require(pipe(timer->to_partner) == 0 && pipe(timer->from_partner) == 0, "make a pipe");
        spawn("partner", partner_cpu, answer, timer);
    }
    spawn("timer", index, time_steps, timer);
}

static void print_result(void) {
    static double steps[BINS];
    double count = 0;
    for (int bin = 0; bin < BINS; bin++) {
        steps[bin] = (double)(timers[0].steps[bin] + timers[1].steps[bin]);
        count += steps[bin];
    }
    int median = 0;
    for (double seen = steps[0]; seen < count / 2; seen += steps[median]) {
        median++;
    }
    double total = 0;
    double lost = 0;
    for (int bin = 0; bin < BINS; bin++) {
        total += steps[bin] * bin;
        lost += (bin - median) * BIN_NS >= SHORTEST_GAP_NS ? steps[bin] * (bin - median) : 0;
    }
    (void)fprintf(stderr, "result %f %d\n", lost / total, median * BIN_NS);
}

int main(int argc, char **argv) {
    require(argc == 3, "run without a step and a duration");
    if (strcmp(argv[1], "wake") == 0) {
        start(0, call_partner, 1);
    } else {
        const bool switches = strcmp(argv[1], "switch") == 0;
        const bool contends = strcmp(argv[1], "contend") == 0;
        for (int index = 0; index < WORKERS; index++) {
            start(index, switches ? call_partner : contends ? contend : compute, index);
        }
    }
    say_ready();
    usleep(WARM_UP_US);
    (void)fputs("measuring\n", stderr);
    shared.measuring = true;
    usleep((useconds_t)(1e6 * strtod(argv[2], NULL)));
    shared.measuring = false;
    print_result();
    // The profiler's CPU time is read next, and must not include its report.
    sleep(10);
}

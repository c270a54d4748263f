/* Feeds the replay PMU with samples of two threads that falsely share `queue`.
 *
 * Each sample names an instruction that really made its access. Arguments: the number of rounds,
 * and "zen3" to report transfers as that CPU does, as plain cache hits,
 * or "stores" for threads that never load from it. */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <string.h>

#include "workload.h"

#define SOURCE(op, level, snoop) \
    (PERF_MEM_S(OP, op) | (uint64_t)(level) << PERF_MEM_LVL_SHIFT | PERF_MEM_S(SNOOP, snoop))
#define HIT(level) (PERF_MEM_LVL_HIT | PERF_MEM_LVL_##level)

/* Runs `instruction` on `field`, and gives the instruction's address. */
#define TOUCH(instruction, field)                                                       \
    ({                                                                                  \
        uint64_t ip;                                                                    \
        __asm__ volatile("1: " instruction "; lea 1b(%%rip), %0" : "=&a"(ip), "+m"(field)); \
        ip;                                                                             \
    })

struct LINE_ALIGNED queue {
    uint64_t produced;
    uint32_t consumed;
} queue;

static int device, rounds, zen3;

struct sample {
    uint64_t ip;
    const void *address;
    uint64_t data_src, weight, period, is_from_guest;
};

static void feed_sample(struct sample sample)
{
    require(write(device, &sample, sizeof sample) == sizeof sample, "feed the replay PMU");
}

/* A transfer stands for ten times as many accesses as any other sample. */
static void feed(uint64_t ip, const void *address, uint64_t data_src, uint64_t weight)
{
    uint64_t period = data_src & PERF_MEM_S(SNOOP, HITM) ? 1000 : 100;
    feed_sample((struct sample){ ip, address, data_src, weight, period, 0 });
}

/* What only some sources let through, and what lacks a field. */
static void feed_noise(void)
{
    uint64_t own = 0;
    uint64_t ip = TOUCH("mov %1, %0", own);
    feed(ip, &own, SOURCE(LOAD, HIT(L1), NONE), 0);
    feed(ip, NULL, SOURCE(LOAD, HIT(L2), NONE), 40);
    feed(ip, NULL, SOURCE(NA, PERF_MEM_LVL_NA, NA), 0);
    feed_sample((struct sample){ ip, &queue, SOURCE(LOAD, HIT(L3), HITM), 500, 1000, .is_from_guest = 1 });
    /* An emulator runs one CPU at a time, until it idles. */
    usleep(500);
}

static uint64_t transfer(uint64_t data_src)
{
    return zen3 ? SOURCE(LOAD, HIT(L3) | PERF_MEM_LVL_REM_CCE1, NA) : data_src;
}

static void *produce(void *unused)
{
    void *field = &queue.produced;
    for (int round = 0; round < rounds; round++) {
        feed(TOUCH("mov %1, %0", queue.produced), field, transfer(SOURCE(LOAD, HIT(L3), HITM)), 100);
        feed(TOUCH("mov %0, %1", queue.produced), field, SOURCE(STORE, HIT(L1), NA), 0);
        feed_noise();
    }
    return unused;
}

static void *consume(void *unused)
{
    void *field = &queue.consumed;
    for (int round = 0; round < rounds; round++) {
        feed(TOUCH("mov %1, %k0", queue.consumed), field, transfer(SOURCE(LOAD, HIT(REM_CCE1), HITM)), 300);
        feed(TOUCH("mov %k0, %1", queue.consumed), field, SOURCE(STORE, HIT(L1), NA), 0);
        feed_noise();
    }
    return unused;
}

/* From Sapphire Rapids on, stores alone show the transfers. */
static void *only_store(void *field)
{
    for (int round = 0; round < rounds; round++) {
        uint64_t ip = field == &queue.produced ? TOUCH("mov %0, %1", queue.produced) : TOUCH("mov %k0, %1", queue.consumed);
        feed(ip, field, SOURCE(STORE, HIT(L3), HITM), 200);
        feed_noise();
    }
    return NULL;
}

int main(int argc, char **argv)
{
    require(argc > 1, "tell the number of rounds");
    rounds = atoi(argv[1]);
    zen3 = argc > 2 && strcmp(argv[2], "zen3") == 0;
    device = open("/dev/replay_pmu", O_WRONLY);
    require(device >= 0, "open /dev/replay_pmu");
    int stores = argc > 2 && strcmp(argv[2], "stores") == 0;
    pthread_t producer = spawn("producer", 0, stores ? only_store : produce, &queue.produced);
    pthread_t consumer = spawn("consumer", 1, stores ? only_store : consume, &queue.consumed);
    pthread_join(producer, NULL);
    pthread_join(consumer, NULL);
    return 0;
}

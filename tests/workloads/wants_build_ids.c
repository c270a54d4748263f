/* wants_build_ids CGROUP PROGRAM [ARGUMENT...]: listens to the mappings of a cgroup and asks for
 * their build ids, as `perf record --buildid-mmap` does, while the program runs. */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "workload.h"

int main(int argc, char **argv)
{
    require(argc > 2, "run without a cgroup and a program");
    struct perf_event_attr wanted = {
        .type = PERF_TYPE_SOFTWARE,
        .size = sizeof wanted,
        .config = PERF_COUNT_SW_DUMMY,
        .mmap = 1,
        .mmap2 = 1,
        .build_id = 1,
    };
    int cgroup = open(argv[1], O_RDONLY | O_CLOEXEC), listening = 0, status;
    for (int cpu = 0; cpu < sysconf(_SC_NPROCESSORS_CONF); cpu++) {
        int flags = PERF_FLAG_PID_CGROUP | PERF_FLAG_FD_CLOEXEC;
        int event = (int)syscall(SYS_perf_event_open, &wanted, cgroup, cpu, -1, flags);
        /* A ring that cannot be written to never fills up. */
        listening += mmap(NULL, 2 * getpagesize(), PROT_READ, MAP_SHARED, event, 0) != MAP_FAILED;
    }
    require(listening > 0, "listen to the cgroup");
    pid_t child;
    require(posix_spawn(&child, argv[2], NULL, NULL, argv + 2, environ) == 0, "start the program");
    require(wait(&status) == child && status == 0, "see the program succeed");
    return 0;
}

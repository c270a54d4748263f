/* own_file FILE...: a process for each file maps it as shared, and counts in its first word. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#include "workload.h"

static NOINLINE void count_in(const char *path)
{
    int file = open(path, O_RDWR);
    uint64_t *word = mmap(NULL, sizeof *word, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    require(word != MAP_FAILED, "map a file");
    while (clock() < CLOCKS_PER_SEC / 3)
        for (int i = 0; i < 100000; i++)
            __atomic_fetch_add(word, 1, __ATOMIC_SEQ_CST);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (fork() == 0) {
            count_in(argv[i]);
            return 0;
        }
    for (int status; wait(&status) > 0;)
        require(status == 0, "see a child succeed");
    return 0;
}

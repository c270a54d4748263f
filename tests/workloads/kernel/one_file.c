/* Sharing in the kernel: each call on a descriptor counts a reference in its one struct file. */
#include <fcntl.h>

#include "workload.h"

static int descriptor;

static void *ask_for_ever(void *unused)
{
    for (;;)
        require(fcntl(descriptor, F_GETFL) >= 0, "get the flags");
    return unused;
}

int main(int argc, char **argv)
{
    descriptor = open("/dev/null", O_RDONLY);
    spawn("first", 0, ask_for_ever, NULL);
    spawn("second", 1, ask_for_ever, NULL);
    return run(argc, argv);
}

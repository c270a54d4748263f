/* A small program whose names the tests know. It prints where its linker put them. */
#include <stdint.h>
#include <stdio.h>
#include <time.h>

struct ledger {
    long opened;
    struct timespec touched;
    long balance;
};

extern const char __ehdr_start[];

static volatile struct ledger accounts[4];
static const char motto[] = "never written";

__attribute__((noinline)) static void deposit(int account)
{
    accounts[account].balance += account;
}

static void show(uintptr_t address)
{
    printf("%ju\n", (uintmax_t)(address - (uintptr_t)__ehdr_start));
}

int main(int argc, char **argv)
{
    deposit(argc);
    show((uintptr_t)deposit);
    show((uintptr_t)accounts);
    show((uintptr_t)motto);
    return argv == NULL;
}

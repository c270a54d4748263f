// Two forked workers generate code in the same place. It differs only far from its one access: the
// first worker's updates `first`, and the second's `second`. Brief threads run it. For x86-64.

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORKERS = 2, THREADS = 600, ROUNDS = 100000, NOP = 0x90 };

_Alignas(64) long first;
_Alignas(64) long second;

static unsigned char *code;

static void generate(int worker) {
    const unsigned char from_argument[] = {0x48, 0x89, worker == 0 ? 0xf8 : 0xf0};
    // lock xadd %rax, (%rax), after which only the argument has the address.
    const unsigned char update[] = {0xf0, 0x48, 0x0f, 0xc1, 0x00};
    // dec %rdx; jnz to the start; ret
    const unsigned char repeat[] = {0x48, 0xff, 0xca, 0x75, 0x100 - 45, 0xc3};
    memset(code, NOP, 40);
    memcpy(code, from_argument, sizeof from_argument);
    memcpy(code + 20, update, sizeof update);
    memcpy(code + 40, repeat, sizeof repeat);
}

static void *run(void *unused) {
    ((void (*)(long *, long *, long))code)(&first, &second, ROUNDS);
    return unused;
}

int main(void) {
    code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int worker = 0; worker < WORKERS; worker++) {
        if (fork() == 0) {
            generate(worker);
            for (int count = 0; count < THREADS; count++) {
                pthread_t thread;
                pthread_create(&thread, NULL, run, NULL);
                pthread_join(thread, NULL);
            }
            // The code must still be there at the next drain.
            usleep(300000);
            _exit(0);
        }
        wait(NULL);
    }
    return 0;
}

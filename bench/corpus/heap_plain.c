// Two threads pick among 10,000 heap objects at random, and each updates its own fields with plain
// stores. No object is sampled more than once or twice.
#include "corpus.h"

enum { SOCKETS = 10000 };

struct traffic {
    uint64_t packets;
    uint64_t bytes;
};

struct socket {
    uint64_t address;
    uint64_t options;
    struct traffic inbound;
    APART struct traffic outbound;
    uint64_t opened;
    char *name;
};

static struct socket *sockets[SOCKETS];

OUT_OF_LINE static void note_inbound(struct socket *socket, uint64_t bytes) {
    socket->inbound.packets++;
    socket->inbound.bytes += bytes;
}

OUT_OF_LINE static void note_outbound(struct socket *socket, uint64_t bytes) {
    socket->outbound.packets++;
    socket->outbound.bytes += bytes;
}

static uint64_t forward(int worker) {
    uint64_t packets = 0;
    for (uint64_t state = worker; running(); packets++) {
        struct socket *socket = sockets[random_below(&state, SOCKETS)];
        (worker == 0 ? note_inbound : note_outbound)(socket, packets % 1500);
    }
    return packets;
}

int main(int argc, char **argv) {
    struct extent heap = {0};
    uint64_t state = 1;
    for (int i = 0; i < SOCKETS; i++) {
        sockets[i] = aligned_alloc(alignof(struct socket), sizeof(struct socket));
        *sockets[i] = (struct socket){.name = malloc(8 + random_below(&state, 100))};
        extend(&heap, sockets[i], sizeof(struct socket));
    }
    print_culprit_extent(heap);
    start_clock(argc, argv);
    run_pair(forward, forward);
}

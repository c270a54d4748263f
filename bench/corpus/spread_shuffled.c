// Each session of a large table belongs to one thread for life, chosen at random. All the sharing
// is false, and it is spread over thousands of lines.
#include "corpus.h"
#include <stdatomic.h>

enum { SESSIONS = 16384, OWNED = SESSIONS / WORKERS };

struct session {
    APART _Atomic uint64_t packets;
    uint64_t peer;
};

alignas(LINE_SIZE) struct session sessions[SESSIONS];
static uint32_t assignment[SESSIONS];

static uint64_t receive(int worker) {
    const uint32_t *owned = &assignment[worker * OWNED];
    uint64_t packets = 0;
    for (uint64_t state = worker; running(); packets++) {
        atomic_fetch_add(&sessions[owned[random_below(&state, OWNED)]].packets, 1);
    }
    return packets;
}

int main(int argc, char **argv) {
    shuffle(assignment, SESSIONS);
    print_culprit(sessions, sizeof sessions);
    start_clock(argc, argv);
    run_pair(receive, receive);
}

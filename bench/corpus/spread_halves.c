// Each thread counts packets for random sessions in its own half of a small table. Only the line at
// the border is shared, so the padded twin gains next to nothing.
#include "corpus.h"
#include <stdatomic.h>

enum { SESSIONS = 512, OWNED = SESSIONS / WORKERS };

struct session {
    APART _Atomic uint64_t packets;
    uint64_t peer;
};

struct {
    alignas(LINE_SIZE) char name[32];
    struct session sessions[SESSIONS];
} table;

static uint64_t receive(int worker) {
    struct session *owned = &table.sessions[worker * OWNED];
    uint64_t packets = 0;
    for (uint64_t state = worker; running(); packets++) {
        atomic_fetch_add(&owned[random_below(&state, OWNED)].packets, 1);
    }
    return packets;
}

int main(int argc, char **argv) {
    print_culprit(&table, sizeof table);
    start_clock(argc, argv);
    run_pair(receive, receive);
}

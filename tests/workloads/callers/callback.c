/* A callback ends by jumping to the function that counts, with another object than its own. */
#include "workload.h"

struct tally {
    long served;
};

struct session {
    long id;
    struct tally *tally;
    void (*volatile on_event)(struct session *);
};

static NOINLINE void bump(long *count)
{
    __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
}

static void on_event(struct session *session)
{
    bump(&session->tally->served);
}

static void *serve(void *argument)
{
    for (struct session *session = argument;;)
        session->on_event(session);
    return argument;
}

int main(int argc, char **argv)
{
    struct tally *tally = aligned_alloc(LINE_SIZE, LINE_SIZE);
    struct session *session = aligned_alloc(LINE_SIZE, LINE_SIZE);
    require(tally && session, "allocate");
    *session = (struct session){.tally = tally, .on_event = on_event};
    spawn("first", 0, serve, session);
    spawn("second", 1, serve, session);
    return run(argc, argv);
}

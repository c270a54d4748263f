// Each thread builds expression trees in its own arena. The arenas' descriptors lie side by side,
// and every allocation moves a cursor in one.
#include "../corpus.h"

enum { ARENA_SIZE = 1 << 14, DEPTH = 6 };

struct arena {
    APART char *cursor;
    char *start;
    char *end;
};

struct node {
    const struct node *left, *right;
    uint32_t value;
};

alignas(LINE_SIZE) struct arena arenas[WORKERS];

OUT_OF_LINE static void *take(struct arena *arena, size_t size) {
    require(arena->cursor + size <= arena->end, "fit a tree into its arena");
    arena->cursor += size;
    return arena->cursor - size;
}

static const struct node *parse(struct arena *arena, uint64_t *input, int depth) {
    struct node *node = take(arena, sizeof *node);
    *node = (struct node){.value = random_below(input, 100)};
    if (depth > 0 && node->value > 10) {
        node->left = parse(arena, input, depth - 1);
        node->right = parse(arena, input, depth - 1);
    }
    return node;
}

static uint64_t evaluate(const struct node *node) {
    if (node->left == NULL) {
        return node->value;
    }
    const uint64_t left = evaluate(node->left), right = evaluate(node->right);
    return node->value % 2 == 0 ? left + right : left * right;
}

static uint64_t calculate(int worker) {
    struct arena *arena = &arenas[worker];
    uint64_t expressions = 0;
    for (uint64_t input = worker; running(); expressions++) {
        arena->cursor = arena->start;
        consume(evaluate(parse(arena, &input, DEPTH)));
    }
    return expressions;
}

int main(int argc, char **argv) {
    for (int worker = 0; worker < WORKERS; worker++) {
        arenas[worker].start = allocate_lines(ARENA_SIZE);
        arenas[worker].end = arenas[worker].start + ARENA_SIZE;
    }
    print_culprit(arenas, sizeof arenas);
    start_clock(argc, argv);
    run_pair(calculate, calculate);
}

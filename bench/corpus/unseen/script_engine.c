// Two interpreters run a script each, and charge a meter at every backward jump. The meters are
// neighbours, and a small part of the work.
#include "../corpus.h"
#include <stdatomic.h>

enum { SCRIPT_LENGTH = 80, REGISTERS = 8 };

enum opcode { ADD, MULTIPLY, SHIFT, EXCLUSIVE_OR, OPCODES };

struct instruction {
    uint8_t opcode, target, source;
};

struct meter {
    APART _Atomic int64_t fuel;
    uint64_t tenant;
};

alignas(LINE_SIZE) struct meter meters[WORKERS];
alignas(LINE_SIZE) static struct instruction script[SCRIPT_LENGTH];

OUT_OF_LINE static void execute(uint64_t *registers) {
    for (const struct instruction *next = script; next < script + SCRIPT_LENGTH; next++) {
        const uint64_t operand = registers[next->source];
        switch (next->opcode) {
        case ADD:
            registers[next->target] += operand;
            break;
        case MULTIPLY:
            registers[next->target] *= operand | 1;
            break;
        case SHIFT:
            registers[next->target] = operand >> 3;
            break;
        default:
            registers[next->target] ^= operand;
        }
    }
}

static uint64_t interpret(int worker) {
    uint64_t registers[REGISTERS] = {1, 2, 3};
    uint64_t loops = 0;
    for (; running() && atomic_fetch_sub(&meters[worker].fuel, SCRIPT_LENGTH) > 0; loops++) {
        execute(registers);
    }
    return loops;
}

int main(int argc, char **argv) {
    uint64_t state = 1;
    for (int i = 0; i < SCRIPT_LENGTH; i++) {
        script[i].opcode = random_below(&state, OPCODES);
        script[i].target = random_below(&state, REGISTERS);
        script[i].source = random_below(&state, REGISTERS);
    }
    for (int worker = 0; worker < WORKERS; worker++) {
        meters[worker].fuel = INT64_MAX;
    }
    print_culprit(meters, sizeof meters);
    start_clock(argc, argv);
    run_pair(interpret, interpret);
}

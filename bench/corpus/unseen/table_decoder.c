// Both threads decode through one small table, beside which each records a finished frame. A frame
// takes a third of a millisecond, so the padded twin gains nothing.
#include "../corpus.h"

enum { CODES = 32, SYMBOLS_PER_FRAME = 100000 };

struct stream {
    APART uint64_t frames;
    uint64_t checksum;
};

struct decoder {
    alignas(LINE_SIZE) uint8_t lengths[CODES];
    struct stream streams[WORKERS];
} decoder;

OUT_OF_LINE static uint64_t decode_frame(const struct decoder *with, uint64_t bits) {
    for (int symbol = 0; symbol < SYMBOLS_PER_FRAME; symbol++) {
        const int length = with->lengths[bits % CODES];
        bits = (bits >> length | bits << (64 - length)) + symbol;
    }
    return bits;
}

static uint64_t decode(int worker) {
    struct stream *stream = &decoder.streams[worker];
    for (; running(); stream->frames++) {
        stream->checksum = decode_frame(&decoder, stream->checksum + worker);
    }
    return stream->frames;
}

int main(int argc, char **argv) {
    for (int code = 0; code < CODES; code++) {
        decoder.lengths[code] = 1 + code % 7;
    }
    print_culprit(&decoder, sizeof decoder);
    start_clock(argc, argv);
    run_pair(decode, decode);
}

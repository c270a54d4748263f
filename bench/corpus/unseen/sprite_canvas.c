// Two threads blend sprites into the left and right halves of a narrow canvas, so the middle line
// of every row has both. The twin gives them the top and the bottom.
#include "../corpus.h"

enum { SIDE = 48, HALF = SIDE / WORKERS, SPRITE = 4 };

struct canvas {
    alignas(LINE_SIZE) uint32_t pixels[SIDE][SIDE];
} canvas;

OUT_OF_LINE static void blend(struct canvas *onto, uint32_t top, uint32_t left, uint32_t colour) {
    for (uint32_t y = top; y < top + SPRITE; y++) {
        for (uint32_t x = left; x < left + SPRITE; x++) {
            onto->pixels[y][x] = (onto->pixels[y][x] >> 1 & 0x7f7f7f7f) + (colour & 0x7f7f7f7f);
        }
    }
}

static uint64_t draw(int worker) {
    uint64_t sprites = 0;
    for (uint64_t scene = worker; running(); sprites++) {
        const uint32_t anywhere = random_below(&scene, SIDE - SPRITE + 1);
        const uint32_t own = worker * HALF + random_below(&scene, HALF - SPRITE + 1);
        const uint32_t colour = (uint32_t)scramble(scene, 12);
#ifdef FIXED
        blend(&canvas, own, anywhere, colour);
#else
        blend(&canvas, anywhere, own, colour);
#endif
    }
    return sprites;
}

int main(int argc, char **argv) {
    print_culprit(&canvas, sizeof canvas);
    start_clock(argc, argv);
    run_pair(draw, draw);
}

// Both threads train one sparse linear model without locks, so any weight may be the other's next.
// The twin trains a replica in each.
#include "../corpus.h"
#include <array>
#include <atomic>
#include <cmath>

namespace {

constexpr uint32_t kFeatures = 16384;
constexpr size_t kWordsPerMessage = 12;

struct alignas(LINE_SIZE) Model {
    std::array<std::atomic<float>, kFeatures> weights;

    OUT_OF_LINE void learn(const std::array<uint32_t, kWordsPerMessage> &words, bool is_spam) {
        float score = 0;
        for (const uint32_t word : words) {
            score += weights[word].load(std::memory_order_relaxed);
        }
        const float step = 0.01F * ((is_spam ? 1.0F : 0.0F) - 1 / (1 + std::exp(-score)));
        for (const uint32_t word : words) {
            const float weight = weights[word].load(std::memory_order_relaxed);
            weights[word].store(weight + step, std::memory_order_relaxed);
        }
    }
};

std::array<Model, COPIES> models;

uint64_t train(int worker) {
    Model &model = models.at(worker % COPIES);
    std::array<uint32_t, kWordsPerMessage> words{};
    uint64_t messages = 0;
    for (uint64_t text = worker; running(); messages++) {
        for (uint32_t &word : words) {
            text = scramble(text, 8);
            word = random_below(&text, kFeatures);
        }
        model.learn(words, text >> 63 != 0);
    }
    return messages;
}

} // namespace

int main(int argc, char **argv) {
    print_culprit(&models, sizeof models);
    start_clock(argc, argv);
    run_pair(train, train);
}

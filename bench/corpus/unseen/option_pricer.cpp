// A Monte Carlo pricer with a small random engine for each thread, all in one array.
#include "../corpus.h"
#include <array>
#include <cmath>
#include <random>

namespace {

constexpr int kDays = 64;

struct Stream {
    APART std::minstd_rand engine;
};

alignas(LINE_SIZE) std::array<Stream, WORKERS> streams;

OUT_OF_LINE double uniform(Stream &stream) {
    return static_cast<double>(stream.engine()) / std::minstd_rand::modulus;
}

double payoff(Stream &stream) {
    double price = 100;
    for (int day = 0; day < kDays; day++) {
        const double radius = std::sqrt(-2 * std::log(uniform(stream)));
        price *= std::exp(0.0002 + 0.01 * radius * std::cos(2 * M_PI * uniform(stream)));
    }
    return std::fmax(price - 100, 0);
}

uint64_t simulate(int worker) {
    Stream &stream = streams.at(worker);
    stream.engine.seed(worker + 1);
    uint64_t paths = 0;
    for (; running(); paths++) {
        consume(static_cast<uint64_t>(payoff(stream)));
    }
    return paths;
}

} // namespace

int main(int argc, char **argv) {
    print_culprit(&streams, sizeof streams);
    start_clock(argc, argv);
    run_pair(simulate, simulate);
}

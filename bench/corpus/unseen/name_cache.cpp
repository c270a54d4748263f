// One thread searches a tree of cached names, while another renews their leases, which lie in the
// nodes that the search reads. The twin keeps the leases in an array of their own.
#include "../corpus.h"
#include <atomic>
#include <map>
#include <vector>

namespace {

constexpr uint32_t kNames = 2000;

struct Record {
    uint32_t address = 0;
#ifndef FIXED
    std::atomic<uint32_t> expiry{0};
#endif
};

std::map<uint32_t, Record> records;
std::vector<std::atomic<uint32_t> *> leases;

std::atomic<uint32_t> *lease_of([[maybe_unused]] uint32_t name, [[maybe_unused]] Record &record) {
#ifdef FIXED
    alignas(LINE_SIZE) static std::atomic<uint32_t> expiries[kNames];
    return &expiries[name];
#else
    return &record.expiry;
#endif
}

uint64_t answer(int worker) {
    uint64_t queries = 0;
    for (uint64_t state = worker; running(); queries++) {
        consume(records.find(random_below(&state, kNames))->second.address);
    }
    return queries;
}

uint64_t renew(int worker) {
    uint64_t renewals = 0;
    for (uint64_t state = worker; running(); renewals++) {
        state = scramble(state, 25);
        leases[random_below(&state, kNames)]->store(renewals, std::memory_order_relaxed);
    }
    return renewals;
}

} // namespace

int main(int argc, char **argv) {
    extent nodes{};
    leases.reserve(kNames);
    for (uint32_t name = 0; name < kNames; name++) {
        Record &record = records[name];
        record.address = name * 7;
        leases.push_back(lease_of(name, record));
        extend(&nodes, &record, sizeof record);
    }
    print_culprit_extent(nodes);
    start_clock(argc, argv);
    run_pair(answer, renew);
}

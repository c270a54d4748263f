// One thread calls a filter through its vtable for every packet, while another counts the filter's
// log records in the same object.
#include "../corpus.h"
#include <atomic>
#include <charconv>
#include <memory>

// In an unnamed namespace the compiler would know every filter, and skip the vtable.
class alignas(LINE_SIZE) Filter {
  public:
    virtual ~Filter() = default;
    [[nodiscard]] virtual bool accepts(uint64_t header) const = 0;
    void note_logged(uint64_t bytes) { logged_.fetch_add(bytes, std::memory_order_relaxed); }

  private:
    APART std::atomic<uint64_t> logged_{0};
};

class PortFilter final : public Filter {
  public:
    [[nodiscard]] bool accepts(uint64_t header) const override { return header >> 48 > 1023; }
};

namespace {

std::unique_ptr<Filter> filter;

OUT_OF_LINE bool inspect(const Filter &by, uint64_t header) { return by.accepts(header); }

uint64_t forward(int worker) {
    uint64_t packets = 0;
    for (uint64_t header = worker; running(); packets++) {
        header = scramble(header, 10) + (inspect(*filter, header) ? 1 : 0);
    }
    return packets;
}

uint64_t write_log(int worker) {
    uint64_t records = 0;
    for (char text[32]; running(); records++) {
        const uint64_t flow = scramble(records + worker, 12);
        filter->note_logged(std::to_chars(text, text + sizeof text, flow).ptr - text);
    }
    return records;
}

} // namespace

int main(int argc, char **argv) {
    filter = std::make_unique<PortFilter>();
    print_culprit(filter.get(), sizeof(PortFilter));
    start_clock(argc, argv);
    run_pair(forward, write_log);
}

// Two stages pass jobs to each other through queues. Each hammers its own field of a job's header,
// but only while it holds the job, so the padded twin gains nothing.
#include "../corpus.h"
#include <array>
#include <atomic>
#include <deque>
#include <mutex>

namespace {

constexpr int kBlocks = 20000;

struct alignas(LINE_SIZE) Job {
    std::atomic<uint64_t> compressed{0};
    APART std::atomic<uint64_t> encrypted{0};
};

class alignas(LINE_SIZE) Inbox {
  public:
    void put(Job *job) {
        const std::lock_guard guard(lock_);
        jobs_.push_back(job);
    }

    Job *take() {
        const std::lock_guard guard(lock_);
        if (jobs_.empty()) {
            return nullptr;
        }
        Job *job = jobs_.front();
        jobs_.pop_front();
        return job;
    }

  private:
    std::mutex lock_;
    std::deque<Job *> jobs_;
};

std::array<Job, 32> jobs;
std::array<Inbox, WORKERS> inboxes;

uint64_t run_stage(int stage) {
    uint64_t finished = 0;
    while (running()) {
        Job *job = inboxes.at(stage).take();
        if (job == nullptr) {
            usleep(200);
            continue;
        }
        std::atomic<uint64_t> &bytes = stage == 0 ? job->compressed : job->encrypted;
        for (int block = 0; block < kBlocks; block++) {
            bytes += scramble(block, 4) >> 52;
        }
        inboxes.at(1 - stage).put(job);
        finished++;
    }
    return finished;
}

} // namespace

int main(int argc, char **argv) {
    for (size_t i = 0; i < jobs.size(); i++) {
        inboxes.at(i % WORKERS).put(&jobs.at(i));
    }
    print_culprit(&jobs, sizeof jobs);
    start_clock(argc, argv);
    run_pair(run_stage, run_stage);
}

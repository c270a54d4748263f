// Data that only its callers can tell apart. The second argument picks what the threads do.
#include "workload.h"

#include <atomic>
#include <cstring>
#include <memory>
#include <mutex>
#include <tuple>

struct Meter {
    std::atomic<long> ticks;
    NOINLINE void tick() { ticks.fetch_add(1, std::memory_order_relaxed); }
};

struct Prices {
    long cents[16];
};

struct Shop {
    Meter *sales, *refunds;
    std::shared_ptr<Prices> prices;
    std::unique_ptr<std::mutex> till;
    char secret[32];
};

static LINE_ALIGNED std::tuple<std::atomic<long>, std::atomic<long>> doors;
static volatile long sink LINE_ALIGNED;

static NOINLINE Meter *new_meter()
{
    return new Meter{};
}

// Each ends in a barrier for the compiler, so that its call is no tail call.
static NOINLINE void sell(Shop &shop)
{
    shop.sales->tick();
    __asm__ volatile("");
}

static NOINLINE void refund(Shop &shop)
{
    shop.refunds->tick();
    __asm__ volatile("");
}

// cppcheck-suppress passedByValue ; the copy is the point
static NOINLINE void display(std::shared_ptr<Prices> copy)
{
    __asm__ volatile("" : : "r"(&copy) : "memory");
}

static NOINLINE void quote(Shop &shop)
{
    display(shop.prices);
}

static NOINLINE void count_cash(Shop &shop)
{
    std::lock_guard guard(*shop.till);
}

struct Clerk {
    Shop *shop;
    const char *task;
    bool is_first;
};

static void *work(void *argument)
{
    const Clerk clerk = *static_cast<Clerk *>(argument);
    Shop &shop = *clerk.shop;
    volatile char on_stack[sizeof shop.secret];
    for (size_t at = 0; at < sizeof on_stack; at++)
        on_stack[at] = shop.secret[at];
    for (const char task = *clerk.task;;) {
        if (task == 'm')
            clerk.is_first ? sell(shop) : refund(shop);
        else if (task == 'p')
            quote(shop);
        else if (task == 't')
            count_cash(shop);
        else
            clerk.is_first ? std::get<0>(doors)++ : std::get<1>(doors)++;
    }
    return argument;
}

int main(int argc, char **argv)
{
    require(argc > 2, "run without a task");
    Shop *shop = new Shop{new_meter(), new_meter(), {}, {}, "what a stack must never leak"};
    while ((uintptr_t)shop->sales / LINE_SIZE != (uintptr_t)shop->refunds / LINE_SIZE) {
        shop->sales = shop->refunds;
        shop->refunds = new_meter();
    }
    sink = (long)malloc(4 * LINE_SIZE);
    shop->prices.reset(new Prices{});
    sink = (long)malloc(4 * LINE_SIZE);
    shop->till = std::make_unique<std::mutex>();
    static Clerk clerks[] = {{shop, argv[2], true}, {shop, argv[2], false}};
    spawn("first", 0, work, &clerks[0]);
    spawn("second", 1, work, &clerks[1]);
    return run(argc, argv);
}

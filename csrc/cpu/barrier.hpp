#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "cpu/scratch.hpp"

namespace fastlin {

// Thrown out of a barrier to unwind the workers that did not fail.
struct Abandoned {};

// Spins while that pays, then sleeps. Yielding instead would hand a busy neighbour a whole time
// slice at every step of a fit.
class Barrier {
 public:
  explicit Barrier(int most_workers) : arrivals_(scratch_.take<Arrivals>(most_workers)) {
    std::uninitialized_default_construct_n(arrivals_, most_workers);
  }

  void wait(int worker, int workers) {
    const std::uint64_t round = arrivals_[worker].count.load(std::memory_order_relaxed) + 1;
    arrivals_[worker].count.store(round);
    int seen = 0;
    const auto done = [&] {
      while (seen < workers && arrivals_[seen].count.load() >= round) ++seen;
      return seen == workers || abandoned_.load();
    };
    // The worker that arrives last is sure to see both that it did and any sleeper.
    if (done()) {
      wake();
    } else if (!spin(done)) {
      sleep(done);
    }
    if (abandoned_.load()) throw Abandoned{};
  }

  void abandon() {
    abandoned_.store(true);
    wake();
  }

 private:
  // How many times a worker has arrived. Each writes only its own cache line and watches the
  // others', which takes one trip between cores where a shared counter takes three.
  struct alignas(64) Arrivals {
    std::atomic<std::uint64_t> count = 0;
    char apart[64];  // lines are prefetched in pairs
  };

  using Clock = std::chrono::steady_clock;
  static constexpr Clock::duration kShortestSpin = std::chrono::microseconds(2);
  static constexpr Clock::duration kLongestSpin = std::chrono::microseconds(200);
  static constexpr unsigned kRetryEvery = 64;

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  // Each vain spin halves the next, since the awaited worker may have no core to run on. Now and
  // then a long one finds out whether that has changed: two workers that both sleep at once would
  // otherwise keep each other waiting by their wake-up time for ever.
  static bool spin(const auto& done) {
    thread_local Clock::duration patience = kLongestSpin;
    thread_local unsigned misses = 0;
    constexpr unsigned kTurnsPerLook = 64;
    Clock::time_point deadline{};
    for (unsigned turn = 1; !done(); ++turn) {
      relax();
      if (turn % kTurnsPerLook != 0) continue;
      const auto now = Clock::now();
      if (turn == kTurnsPerLook)
        deadline = now + (misses % kRetryEvery == 0 ? kLongestSpin : patience);
      if (now > deadline) {
        patience = std::max(patience / 2, kShortestSpin);
        ++misses;
        return false;
      }
    }
    patience = std::min(patience * 2, kLongestSpin);
    return true;
  }

  void sleep(const auto& done) {
    std::unique_lock lock(mutex_);
    sleepers_.fetch_add(1);
    wakeup_.wait(lock, done);
    sleepers_.fetch_sub(1);
  }

  void wake() {
    if (sleepers_.load() == 0) return;
    // A sleeper holds the mutex from its last look at the arrivals until it can be woken.
    std::unique_lock(mutex_).unlock();
    wakeup_.notify_all();
  }

  cpu::Scratch scratch_;
  alignas(64) Arrivals* const arrivals_;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> abandoned_ = false;
  alignas(64) std::mutex mutex_;
  std::condition_variable wakeup_;
};

}  // namespace fastlin

#pragma once

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <utility>

namespace fastlin::cpu {

using Clock = std::chrono::steady_clock;

// Tells one thread whether it is losing its core to other threads, or to a CPU quota. It compares
// the time that the thread has been awake with the time that it has run. Only Linux says why a
// thread did not run, so elsewhere the answer is always no.
class CoreWatch {
 public:
  void note_sleep(Clock::duration length) {
    began_ += length;
    ++sleeps_;
  }

  // Asks the system once in each window, and otherwise costs a comparison.
  bool is_losing_core([[maybe_unused]] Clock::time_point now) {
#ifdef RUSAGE_THREAD
    if (now - began_ < kWindow) return false;
    rusage usage;
    timespec time;
    getrusage(RUSAGE_THREAD, &usage);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    const auto total = std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
    const auto awake = now - std::exchange(began_, now), ran = total - std::exchange(ran_, total);
    const bool was_preempted = usage.ru_nivcsw != std::exchange(preemptions_, usage.ru_nivcsw);
    // Time spent waiting for a disk or a lock is no sign of a busy core.
    const bool has_blocked =
        usage.ru_nvcsw - std::exchange(waits_, usage.ru_nvcsw) > std::exchange(sleeps_, 0);
    if (has_blocked) return false;
    // A thread is worth keeping while it runs two thirds of the time, and through a brief stall.
    const auto lost = was_preempted ? awake - ran : awake.zero();
    excess_ = std::max(excess_ + lost - awake / 3, awake.zero());
    if (excess_ < kMostExcess) return false;
    excess_ = {};
    return true;
#else
    return false;
#endif
  }

 private:
  // About one of the scheduler's time slices.
  static constexpr Clock::duration kWindow = std::chrono::milliseconds(4);
  static constexpr Clock::duration kMostExcess = 3 * kWindow / 2;

  Clock::time_point began_;
  std::chrono::nanoseconds ran_{}, excess_{};
  long sleeps_ = 0, waits_ = -1, preemptions_ = 0;  // the first window counts as blocked
};

}  // namespace fastlin::cpu

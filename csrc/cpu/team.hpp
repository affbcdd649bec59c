// Runs the workers of a job on however many threads have a core.
//
// How a job is split among workers fixes the order of its sums, so the split never depends on the
// machine's load. What does is which thread runs each worker. Worker 0 is the calling thread, the
// leader. Every other worker is a fiber, which normally stays on a helper thread of its own, but
// can move at any barrier:
//
//  - While the leader waits, it runs any worker that no helper has picked up. So a helper that is
//    asleep, waiting for a core, or could not be started holds nobody up.
//  - A thread that is preempted in mid-step does hold the others up. When one finds that it keeps
//    losing its core, the team goes on with one thread fewer, and tries all of them again later.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "core/device.hpp"
#include "cpu/core_watch.hpp"
#include "cpu/fiber.hpp"

namespace fastlin::cpu {

class Team final : public Barrier {
 public:
  // With `on_openmp`, the helpers are OpenMP's threads. Otherwise the team starts its own.
  Team(int most_workers, bool on_openmp);
  ~Team();

  int most_workers() const { return static_cast<int>(seats_.size()); }
  // If a worker throws, the others are released from their barriers and the caller gets the error.
  void run(int workers, FunctionRef<const Worker&> body);
  void wait(int worker) override;

 private:
  enum class State { finished, paused, running };

  // One worker. Each writes only its own cache line and watches the others', which takes one trip
  // between cores where a shared counter takes three. Lines are prefetched in pairs.
  struct alignas(128) Seat {
    std::atomic<Index> arrivals = 0;  // at barriers, in this job
    std::atomic<State> state = State::finished;
    alignas(64) int thread = 0;  // the one that is running it
    bool is_done = false;
    std::unique_ptr<Fiber> fiber;
  };

  // Thread 0 is the leader.
  struct alignas(128) Thread {
    std::atomic<bool> is_asleep = false;
    std::atomic<int> core = -1;  // where it was last seen
    std::mutex mutex;
    std::condition_variable wakeup;
    alignas(64) CoreWatch watch;
  };

  int threads_in_use() const;
  void prepare(int workers);
  void lead();
  void help(int thread);
  void work(int worker);

  bool have_all_arrived(Index round) const;
  Seat* claim(int first, int step, Index before_round);
  void resume(Seat& seat, int thread);
  template <class Condition>
  void help_until(Index round, const Condition& is_over);

  template <class Condition>
  void await(int thread, const Condition& condition);
  void wake(int threads);
  void keep_apart(int thread);
  void adapt_to_load(int thread);

  const bool on_openmp_;
  std::vector<Seat> seats_;
  std::vector<Thread> threads_;
  std::vector<std::thread> helpers_;
  int cores_ = 0;

  alignas(128) const FunctionRef<const Worker&>* body_ = nullptr;
  std::atomic<int> workers_ = 0, offered_threads_ = 1, resting_threads_ = 0;
  std::atomic<bool> has_failed_ = false, is_dismissed_ = false;
  std::exception_ptr failure_;

  alignas(128) std::mutex rest_mutex_;
  Clock::duration rest_{};
  std::atomic<Clock::time_point> rest_ends_{};
};

}  // namespace fastlin::cpu

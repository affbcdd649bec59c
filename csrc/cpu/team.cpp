#include "cpu/team.hpp"

#include <sched.h>

#include <algorithm>
#include <span>
#include <system_error>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "cpu/denormals.hpp"
#include "cpu/limits.hpp"
#include "cpu/threads.hpp"

namespace fastlin::cpu {
namespace {

using namespace std::chrono_literals;

// A thread spins for several times what a wake-up costs before it sleeps. Yielding instead would
// hand a busy neighbour a whole time slice at every step of a fit.
constexpr Clock::duration kSpin = 300us;
// How long the team does without a thread that lost its core. A retry runs at about half speed for
// 30 ms before it is given up, and each one that fails quadruples the rest.
constexpr Clock::duration kShortestRest = 32ms, kLongestRest = 512ms;

constexpr Index kEndOfJob = INT64_MAX;

// Thrown out of a barrier to unwind the workers that did not fail.
struct Abandoned {};

// Says whether the condition came true in about that time.
template <class Condition>
bool spin(Clock::duration patience, const Condition& condition) {
  constexpr unsigned kTurnsPerClockRead = 64;
  Clock::time_point deadline;
  for (unsigned turn = 1; !condition(); ++turn) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
    if (turn % kTurnsPerClockRead != 0) continue;
    if (turn == kTurnsPerClockRead) deadline = Clock::now() + patience;
    if (Clock::now() > deadline) return false;
  }
  return true;
}

}  // namespace

Team::Team(int most_workers, bool on_openmp)
    : on_openmp_(on_openmp), seats_(most_workers), threads_(most_workers) {}

Team::~Team() {
  is_dismissed_ = true;
  wake(most_workers());
  for (std::thread& helper : helpers_) helper.join();
}

int Team::threads_in_use() const { return max(offered_threads_ - resting_threads_, 1); }

void Team::run(int workers, FunctionRef<const Worker&> body) {
  body_ = &body;
  prepare(workers);
#ifdef _OPENMP
  if (on_openmp_) {
    is_dismissed_ = false;
#pragma omp parallel num_threads(offered_threads_.load())
    if (const int thread = omp_get_thread_num(); thread > 0) {
      help(thread);
    } else {
      lead();
      is_dismissed_ = true;
      wake(offered_threads_);
    }
  }
#endif
  if (!on_openmp_) lead();
  if (!has_failed_) return;
  has_failed_ = false;
  std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Team::prepare(int workers) {
  if (workers > cores_) cores_ = core_limit();
  int threads = min(workers, cores_);
  try {
    while (!on_openmp_ && std::ssize(helpers_) + 1 < threads)
      helpers_.emplace_back(&Team::help, this, int(helpers_.size()) + 1);
  } catch (const std::system_error&) {
    threads = int(helpers_.size()) + 1;  // the process may have no more threads
  }
  for (int worker = 1; worker < workers; ++worker) {
    if (seats_[worker].fiber) continue;
    seats_[worker].fiber = std::make_unique<Fiber>([this, worker] {
      const FlushDenormals flush;  // the floating-point mode moves with the fiber
      for (Seat& seat = seats_[worker];; seat.fiber->pause()) {
        work(worker);
        seat.is_done = true;
      }
    });
  }
  constexpr auto relaxed = std::memory_order_relaxed;
  workers_.store(workers, relaxed);
  offered_threads_.store(threads, relaxed);
  for (int worker = 0; worker < workers; ++worker) seats_[worker].arrivals.store(0, relaxed);
  for (int worker = 1; worker < workers; ++worker)
    seats_[worker].state.store(State::paused, std::memory_order_release);
  std::atomic_thread_fence(std::memory_order_seq_cst);  // before `wake` looks for sleepers
}

void Team::lead() {
  const FlushDenormals flush;
  const Serial serial;
  adapt_to_load(0);
  wake(threads_in_use());
  work(0);
  help_until(kEndOfJob, [&] {
    return std::all_of(seats_.begin() + 1, seats_.begin() + workers_,
                       [](const Seat& seat) { return seat.state == State::finished; });
  });
}

// A helper runs every threads_in_use()-th worker, so that each keeps its data in one core's cache.
void Team::help(int thread) {
  const Serial serial;
  keep_apart(thread);
  for (;;) {
    Seat* seat = nullptr;
    await(thread, [&] {
      if (const int threads = threads_in_use(); thread < threads)
        seat = claim(thread, threads, kEndOfJob);
      return seat || is_dismissed_;
    });
    if (!seat) return;
    resume(*seat, thread);
    adapt_to_load(thread);
  }
}

void Team::work(int worker) {
  try {
    (*body_)({worker, workers_, this});
  } catch (const Abandoned&) {
  } catch (...) {
    if (!has_failed_.exchange(true)) failure_ = std::current_exception();
    wake(threads_in_use());
  }
}

void Team::wait(int worker) {
  Seat& seat = seats_[worker];
  const Index round = seat.arrivals.load(std::memory_order_relaxed) + 1;
  seat.arrivals = round;
  const auto is_over = [&] { return have_all_arrived(round); };
  // The worker that arrives last is sure to see both that it did and any sleeper.
  if (is_over()) wake(threads_in_use());
  adapt_to_load(seat.thread);

  if (worker == 0) {
    help_until(round, is_over);
  } else if (seat.thread != worker || threads_in_use() < workers_ || !spin(kSpin, is_over)) {
    do {
      seat.fiber->pause();
    } while (!is_over());
  }
  if (has_failed_) throw Abandoned{};
}

// A failure ends every barrier.
bool Team::have_all_arrived(Index round) const {
  return std::all_of(seats_.begin(), seats_.begin() + workers_,
                     [&](const Seat& seat) { return seat.arrivals >= round; }) ||
         has_failed_;
}

// Takes one of the workers first, first + step, ... that is paused, can go on, and has yet to reach
// that barrier.
Team::Seat* Team::claim(int first, int step, Index before_round) {
  for (int worker = first; worker < workers_; worker += step) {
    Seat& seat = seats_[worker];
    State paused = State::paused;
    if (seat.state == paused && seat.arrivals < before_round && have_all_arrived(seat.arrivals) &&
        seat.state.compare_exchange_strong(paused, State::running))
      return &seat;
  }
  return nullptr;
}

void Team::resume(Seat& seat, int thread) {
  seat.thread = thread;
  seat.fiber->resume();
  const bool is_done = std::exchange(seat.is_done, false);
  seat.state = is_done ? State::finished : State::paused;
  // Only the leader waits for a worker to finish, but any thread may take over one that can go on.
  if (is_done || have_all_arrived(seat.arrivals)) wake(is_done ? 1 : threads_in_use());
}

// The leader's way of waiting. It takes its own share of the workers before the helpers' shares.
template <class Condition>
void Team::help_until(Index round, const Condition& is_over) {
  for (;;) {
    Seat* seat = nullptr;
    await(0, [&] {
      const int threads = threads_in_use();
      return is_over() || (seat = claim(threads, threads, round)) || (seat = claim(1, 1, round));
    });
    if (!seat) return;
    resume(*seat, 0);
  }
}

template <class Condition>
void Team::await(int thread, const Condition& condition) {
  Thread& self = threads_[thread];
  while (!spin(kSpin, condition)) {
    std::unique_lock lock(self.mutex);
    self.is_asleep = true;
    if (condition()) {
      self.is_asleep = false;
      return;
    }
    const Clock::time_point since = Clock::now();
    self.wakeup.wait(lock, [&] { return !self.is_asleep; });
    self.watch.note_sleep(Clock::now() - since);
    lock.unlock();
    keep_apart(thread);
  }
}

void Team::wake(int threads) {
  for (Thread& thread : std::span(threads_).first(threads)) {
    if (!thread.is_asleep || !thread.is_asleep.exchange(false)) continue;
    // A sleeper holds the mutex from its last look at its condition until it can be woken.
    std::unique_lock(thread.mutex).unlock();
    thread.wakeup.notify_one();
  }
}

// When no core is idle, Linux may wake a helper on the leader's core and leave it there for tens of
// milliseconds, even if the other cores have only background jobs. So the helper moves itself.
void Team::keep_apart([[maybe_unused]] int thread) {
#ifdef __linux__
  const int core = sched_getcpu();
  if (threads_[thread].core != core) threads_[thread].core = core;
  const auto earlier = std::span(threads_).first(thread);
  if (thread >= threads_in_use() ||
      std::ranges::none_of(earlier, [&](const Thread& other) { return other.core == core; }))
    return;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return;
  cpu_set_t others = allowed;
  for (const Thread& other : earlier) CPU_CLR(other.core.load(), &others);
  if (sched_setaffinity(0, sizeof(others), &others) == 0)
    sched_setaffinity(0, sizeof(allowed), &allowed);
#endif
}

void Team::adapt_to_load(int thread) {
  keep_apart(thread);
  const Clock::time_point now = Clock::now();
  if (threads_[thread].watch.is_losing_core(now) && threads_in_use() > 1) {
    const std::lock_guard lock(rest_mutex_);
    if (resting_threads_ == 0) {
      const bool retry_failed = now < rest_ends_.load() + 2 * kShortestRest;
      rest_ = retry_failed ? std::min(4 * rest_, kLongestRest) : kShortestRest;
      rest_ends_ = now + rest_;
    }
    ++resting_threads_;
  } else if (resting_threads_ > 0 && now > rest_ends_.load()) {
    resting_threads_ = 0;
    wake(threads_in_use());
  }
}

}  // namespace fastlin::cpu

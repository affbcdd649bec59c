#include "cpu/threads.hpp"

#include <pthread.h>

#include <atomic>
#include <exception>
#include <fstream>
#include <limits>
#include <utility>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "cpu/barrier.hpp"
#include "cpu/denormals.hpp"

namespace fastlin {

void Worker::wait() const {
  if (count > 1) barrier->wait(index, count);
}

namespace cpu {
namespace {

std::atomic<int> chosen_threads = 0;

#ifdef _OPENMP

thread_local bool in_team = false;

// libgomp's pool does not survive a fork, and a child that touches it hangs.
bool forked = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

// OpenMP counts the cores in the affinity mask, but knows nothing of a container's quota.
int quota_cores() {
  double quota = 0, period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::numeric_limits<int>::max();
  return static_cast<int>(std::ceil(quota / period));
}

const int openmp_default = omp_get_max_threads();

// One call of run_team.
class Job {
 public:
  Job(int workers, FunctionRef<const Worker&> body) : barrier_(workers), body_(body) {}

  void run(int index, int workers) {
    const Worker worker{index, workers, &barrier_};
    const FlushDenormals flush;
    in_team = true;
    try {
      body_(worker);
    } catch (const Abandoned&) {
    } catch (...) {
      if (!failed_.test_and_set()) failure_ = std::current_exception();
      barrier_.abandon();
    }
    in_team = false;
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  Barrier barrier_;
  FunctionRef<const Worker&> body_;
  std::atomic_flag failed_;
  std::exception_ptr failure_;
};

// The threads of one OpenMP region, which take job after job from the first of them.
struct Crew {
  Barrier barrier;
  int size = 1;
  Job* job = nullptr;  // null dismisses them
  int workers = 0;

  void give(Job* next, int wanted) {
    job = next;
    workers = min(wanted, size);
    serve(0, size);
  }

  bool serve(int index, int threads) {
    barrier.wait(index, threads);
    if (!job) return false;
    if (index < workers) job->run(index, workers);
    barrier.wait(index, threads);
    return true;
  }
};

thread_local Crew* crew = nullptr;  // the one that this thread leads

void run_parallel(int threads, FunctionRef<const Worker&> body) {
  Job job(threads, body);
  if (crew) {
    crew->give(&job, threads);
  } else {
    Barrier closing(threads);  // OpenMP's own spins for milliseconds on a busy machine
#pragma omp parallel num_threads(threads)
    {
      job.run(omp_get_thread_num(), omp_get_num_threads());
      closing.wait(omp_get_thread_num(), omp_get_num_threads());
    }
  }
  job.rethrow();
}

bool has_crew() { return crew != nullptr; }

void lead_crew(int threads, FunctionRef<> body) {
  Crew own{Barrier(threads)};
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  if (const int index = omp_get_thread_num(); index > 0) {
    while (own.serve(index, omp_get_num_threads())) {
    }
  } else {
    own.size = omp_get_num_threads();
    crew = &own;
    try {
      body();
    } catch (...) {
      failure = std::current_exception();
    }
    crew = nullptr;
    own.give(nullptr, 0);
  }
  if (failure) std::rethrow_exception(failure);
}

#else

bool has_crew() { return false; }

#endif

}  // namespace

#ifdef _OPENMP

bool has_openmp() { return true; }

int available_threads() {
  if (in_team || forked) return 1;
  if (crew) return crew->size;
  if (omp_in_parallel()) return 1;
  static const int quota = quota_cores();
  const int limit = omp_get_max_threads();
  const int chosen = chosen_threads.load(std::memory_order_relaxed);
  if (chosen == 0) return min(limit, quota);
  // A limit that threadpoolctl has lowered binds a chosen count too.
  return limit < openmp_default ? min(chosen, limit) : chosen;
}

#else

bool has_openmp() { return false; }
int available_threads() { return 1; }

#endif

void set_threads(int count) { chosen_threads.store(count, std::memory_order_relaxed); }

int threads_for(double cycles) {
  // Starting and joining a team takes about a fifth of this, and far less if it is standing by.
  constexpr double kStarting = 12'000, kStandingBy = 3'000;
  if (cycles < 2 * kStandingBy) return 1;
  const double threads = cycles / (has_crew() ? kStandingBy : kStarting);
  return threads < 2 ? 1 : static_cast<int>(min<double>(available_threads(), threads));
}

void keep_team([[maybe_unused]] double cycles, FunctionRef<> body) {
#ifdef _OPENMP
  if (crew) return body();
  if (const int threads = threads_for(cycles); threads > 1) return lead_crew(threads, body);
  // One kernel that went parallel alone would only move its data to another core and back.
  struct Serial {
    const bool before = std::exchange(in_team, true);
    ~Serial() { in_team = before; }
  } serial;
#endif
  body();
}

void run_team([[maybe_unused]] int threads, FunctionRef<const Worker&> body) {
#ifdef _OPENMP
  if (threads > 1) return run_parallel(threads, body);
#endif
  const FlushDenormals flush;
  body(Worker{});
}

}  // namespace cpu
}  // namespace fastlin

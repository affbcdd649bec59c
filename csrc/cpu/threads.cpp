#include "cpu/threads.hpp"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <sstream>
#include <utility>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "cpu/costs.hpp"
#include "cpu/denormals.hpp"
#include "cpu/limits.hpp"
#include "cpu/team.hpp"

namespace fastlin::cpu {
namespace {

constexpr int kNoLimit = std::numeric_limits<int>::max();

std::atomic<int> chosen_threads = 0, later_limit = kNoLimit, openmp_threads_when_chosen = 0;
std::atomic<Sharing> sharing = Sharing::cheapest;

thread_local bool is_serial = false, threads_are_awake = false, prefers_openmp = false;
// Each calling thread leads teams of its own: one on threads that it starts, and one on OpenMP's.
thread_local std::unique_ptr<Team> teams[2];

// Sets a flag until the end of the scope.
class Raised {
 public:
  explicit Raised(bool& flag) : flag_(flag), before_(std::exchange(flag, true)) {}
  ~Raised() { flag_ = before_; }

 private:
  bool &flag_, before_;
};

// Threads do not survive a fork. The child leaks its parent's teams and starts new ones.
bool has_forked = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  has_forked = true;
  for (auto& team : teams) static_cast<void>(team.release());
});

#ifdef _OPENMP

// Whether the fork came before this library was loaded. Linux keeps a flag for a process that has
// forked and not called exec, in the seventh field after its name.
bool was_loaded_after_fork() {
  constexpr unsigned long kForkedWithoutExec = 0x40;
  std::string line, skipped;
  getline(std::ifstream("/proc/self/stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int i = 0; i < 6; ++i) fields >> skipped;
  unsigned long flags = 0;
  fields >> flags;
  return flags & kForkedWithoutExec;
}

// OMP_PROC_BIND pins the calling thread, and threads of our own would inherit its one core. A child
// that touches the pool of OpenMP threads which its parent has used hangs.
bool uses_openmp() {
  if (!prefers_openmp && omp_get_proc_bind() == omp_proc_bind_false) return false;
  static const bool is_child = was_loaded_after_fork();
  return !has_forked && !is_child;
}

bool is_in_openmp_region() { return omp_in_parallel(); }
int openmp_threads() { return omp_get_max_threads(); }

#else

bool uses_openmp() { return false; }
bool is_in_openmp_region() { return false; }

// What OpenMP would say. joblib and MPI launchers divide the cores through this variable.
int openmp_threads() {
  static const int count = [] {
    const char* variable = std::getenv("OMP_NUM_THREADS");
    return variable && std::atoi(variable) > 0 ? std::atoi(variable) : core_limit();
  }();
  return count;
}

#endif

const int openmp_default = openmp_threads();

}  // namespace

bool has_openmp() {
#ifdef _OPENMP
  return true;
#else
  return false;
#endif
}

int available_threads() {
  if (is_serial || is_in_openmp_region()) return 1;
  const int openmp = openmp_threads();
  if (chosen_threads == 0) return min(openmp, quota_cores());
  // PyTorch and threadpoolctl both limit threads by lowering OpenMP's count.
  const bool lowered_since = openmp < openmp_default && openmp != openmp_threads_when_chosen;
  return min(min(chosen_threads.load(), later_limit.load()), lowered_since ? openmp : kNoLimit);
}

void set_threads(int count) {
  chosen_threads = count;
  later_limit = kNoLimit;
  openmp_threads_when_chosen = openmp_threads();
}

void limit_threads(int count) { later_limit = max(count, 1); }

int threads_for(double cycles) {
  if (sharing != Sharing::cheapest) return available_threads();
  if (cycles < 2 * cost::kWorkForReadyThread) return 1;
  const double threads =
      cycles / (threads_are_awake ? cost::kWorkForReadyThread : cost::kWorkForSleepingThread);
  return threads < 2 ? 1 : static_cast<int>(min<double>(available_threads(), threads));
}

void run_team(int workers, FunctionRef<const Worker&> body) {
  if (workers <= 1 || is_serial) {
    const FlushDenormals flush;
    return body(Worker{});
  }
  const bool on_openmp = uses_openmp();
  std::unique_ptr<Team>& team = teams[on_openmp];
  if (!team || team->most_workers() < workers)
    team = std::make_unique<Team>(max(workers, available_threads()), on_openmp);
  team->run(workers, body);
}

void keep_team(double cycles, FunctionRef<> body) {
  // One kernel that went parallel alone would only move its data to another core and back.
  const Raised raised(threads_are_awake || threads_for(cycles) > 1 ? threads_are_awake : is_serial);
  body();
}

Serial::Serial() : before_(std::exchange(is_serial, true)) {}
Serial::~Serial() { is_serial = before_; }

void on_openmp_threads(FunctionRef<> body) {
  const Raised raised(prefers_openmp);
  body();
}

void force_sharing(Sharing way) { sharing = way; }
Sharing forced_sharing() { return sharing; }

}  // namespace fastlin::cpu

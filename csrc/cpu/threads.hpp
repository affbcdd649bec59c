// How many threads to use, and how to start a job on them.
#pragma once

#include "core/device.hpp"

namespace fastlin::cpu {

// Threads that a kernel called from here may use: 1 within a team.
int available_threads();
// 0 restores the default: OpenMP's count, within the container's CPU quota. A chosen count replaces
// any earlier limit, and gives way to a later one.
void set_threads(int count);
// Such a limit on the chosen count, as threadpoolctl sets.
void limit_threads(int count);
bool has_openmp();

// How many threads pay for a job that would take one of them about `cycles`.
int threads_for(double cycles);

// Runs `body` as that many workers, or within a team as one, with denormals flushed to zero. Worker
// 0 runs on the calling thread; the others may change threads at a barrier. If a worker throws, the
// others are released from their barriers and the caller gets the exception.
void run_team(int workers, FunctionRef<const Worker&> body);

// Runs `body`, which starts job after job, the largest of about `cycles`. If that one pays for
// threads, they are awake for the smaller ones too. If not, all of them run on this thread.
void keep_team(double cycles, FunctionRef<> body);

// Calls body(range) on shares of [0, total) that are cut at multiples of `grain`.
template <class Body>
void parallel_for(Index total, Index grain, double cycles, const Body& body) {
  const int threads = static_cast<int>(min<Index>(threads_for(cycles), ceil_div(total, grain)));
  run_team(threads, [&](const Worker& worker) { body(worker.share(total, grain)); });
}

// While this lasts, kernels called from this thread start no others.
class Serial {
 public:
  Serial();
  ~Serial();

 private:
  bool before_;
};

// Runs `body` with its jobs on OpenMP's threads, in a process where that is safe. For calls from
// inside a loop of PyTorch operations, after each of which those threads spin on the other cores.
void on_openmp_threads(FunctionRef<> body);

// For tests. With any but `cheapest`, every job uses all the threads however small it is, and is
// shared in that way where its kernel has a choice.
enum class Sharing {
  cheapest,
  rows,      // each worker takes some rows, and has a gradient of its own
  replicas,  // and a copy of the model too
  features,  // each takes some of the features, of a layer's units, or of a product's inner
             // dimension
  kernels,   // one worker makes the pass, and each kernel shares its own work
};
void force_sharing(Sharing);
Sharing forced_sharing();

}  // namespace fastlin::cpu

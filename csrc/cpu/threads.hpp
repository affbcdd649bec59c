// The only place that knows OpenMP.
#pragma once

#include "core/device.hpp"

namespace fastlin::cpu {

// Threads that a kernel called from here may use: 1 within a team, or in a forked child.
int available_threads();
// 0 restores the default: OpenMP's count, within the container's CPU quota.
void set_threads(int count);
bool has_openmp();

// How many threads pay for a job that would take one of them about `cycles`.
int threads_for(double cycles);

// Runs `body` on up to `threads` workers, the caller being worker 0, with denormals flushed to
// zero. If a worker throws, the others are released from their barriers and the caller gets the
// exception.
void run_team(int threads, FunctionRef<const Worker&> body);

// Runs `body` with threads standing by for the teams that it starts, the largest of which has a job
// of about `cycles`. On a busy machine that spares each of them milliseconds of OpenMP's spinning.
void keep_team(double cycles, FunctionRef<> body);

// Calls body(range) on shares of [0, total) that are cut at multiples of `grain`.
template <class Body>
void parallel_for(Index total, Index grain, double cycles, const Body& body) {
  const int threads = static_cast<int>(min<Index>(threads_for(cycles), ceil_div(total, grain)));
  run_team(threads, [&](const Worker& worker) { body(worker.share(total, grain)); });
}

}  // namespace fastlin::cpu

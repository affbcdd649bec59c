#include <stdexcept>

#include "arrays.hpp"
#include "cpu/scratch.hpp"
#include "cpu/threads.hpp"
#include "tests.hpp"

namespace fastlin::test {

// No worker passes a barrier early or loses its scratch memory, and one that fails releases the
// rest.
void meets_at_barriers(Device&) {
  const int workers = int(awkward(64)), rounds = int(awkward(30));
  const Index failing_worker = coin() ? below(workers) : -1, failing_round = below(rounds);
  std::vector<int> reached(workers);
  const auto work = [&](const Worker& worker) {
    cpu::Scratch scratch;
    int* const own = scratch.take<int>(1);
    *own = worker.index;
    for (int round = 0; round < rounds; ++round) {
      if (worker.index == failing_worker && round == failing_round) throw std::length_error("");
      reached[worker.index] = round;
      worker.wait();
      for (const int other : reached) expect(other == round, "all have reached the barrier");
      worker.wait();
      expect(*own == worker.index, "scratch memory is the worker's own");
    }
  };
  const auto job = [&] { cpu::run_team(workers, work); };
  bool has_failed = false;
  try {
    coin() ? job() : cpu::on_openmp_threads(job);
  } catch (const std::length_error&) {
    has_failed = true;
  }
  expect(has_failed == (failing_worker >= 0), "the caller gets a worker's exception");
}

}  // namespace fastlin::test

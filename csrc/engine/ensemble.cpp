#include "engine/ensemble.hpp"

#include <atomic>
#include <chrono>
#include <semaphore>
#include <set>
#include <stdexcept>

namespace fastlin {

void run_epoch_of_each(std::span<Trainer* const> trainers, std::span<double* const> losses,
                       int threads, Poll poll) {
  const int count = int(trainers.size());
  if (count == 0) return;
  std::set<const Dataset*> seen;
  for (const Trainer* trainer : trainers) {
    if (!seen.insert(&trainer->data()).second)
      throw std::invalid_argument("trainers that run together cannot share a data set");
  }
  if (min(threads, count) <= 1) {
    // A member's step is so short that sharing it out would cost more than it saves.
    return trainers[0]->device().keep_team(0, [&] {
      for (int i = 0; i < count; ++i) trainers[i]->run_epoch(losses[i], poll);
    });
  }

  struct Cancelled {};
  std::atomic<int> next = 0;
  std::atomic<bool> failed = false;
  std::counting_semaphore<> finished(0);
  trainers[0]->device().parallel(min(threads, count), [&](const Worker& worker) {
    const auto check = [&] {
      if (worker.index == 0) poll();
      if (failed) throw Cancelled{};
    };
    try {
      for (int i; (i = next++) < count; finished.release())
        trainers[i]->run_epoch(losses[i], check);
      // An epoch can be long, so Ctrl-C is still heard while the others finish theirs.
      for (int left = count; worker.index == 0 && left > 0; check())
        left -= finished.try_acquire_for(std::chrono::milliseconds(50));
    } catch (const Cancelled&) {
    } catch (...) {
      failed = true;
      throw;
    }
  });
}

}  // namespace fastlin

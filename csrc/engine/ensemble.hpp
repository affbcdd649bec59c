#pragma once

#include <span>

#include "engine/trainer.hpp"

namespace fastlin {

// Takes each trainer through an epoch, and stores its losses as Trainer::run_epoch does. With more
// than one thread, each thread takes whole trainers, which then keep their weights in one core's
// cache and meet at no barrier. Only the calling thread polls.
void run_epoch_of_each(std::span<Trainer* const> trainers, std::span<double* const> losses,
                       int threads, Poll poll);

}  // namespace fastlin

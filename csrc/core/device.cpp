// Out of line, so that no copy of these is ever compiled for a newer instruction set.
#include "core/device.hpp"

namespace fastlin {

void Worker::wait() const {
  if (count > 1) barrier->wait(index);
}

Feed::~Feed() = default;

Replayer::~Replayer() = default;
void Replayer::run(std::uint64_t, const Pass& pass, FunctionRef<const Pass&> descend) {
  descend(pass);
}

Device::Device() = default;
Device::~Device() = default;
void Device::wait() {}
bool Device::takes_bf16_operands() const { return false; }
std::unique_ptr<Replayer> Device::replayer() { return std::make_unique<Replayer>(); }
void Device::parallel(int, FunctionRef<const Worker&> body) { body(Worker{}); }
void Device::keep_team(double, FunctionRef<> body) { body(); }

}  // namespace fastlin

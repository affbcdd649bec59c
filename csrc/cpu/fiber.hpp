#pragma once

#include <functional>
#include <memory>

namespace fastlin::cpu {

// A function with a stack and scratch memory of its own, so that it can pause on one thread and go
// on on another. It must not pause while an exception is in flight, or keep the address of a
// thread-local variable across a pause.
class Fiber {
 public:
  // `body` never returns. A paused fiber may be destroyed if it holds nothing that needs unwinding.
  explicit Fiber(std::function<void()> body);
  ~Fiber();

  // Runs the body on the calling thread until it pauses.
  void resume();
  // Called from the body.
  void pause();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fastlin::cpu

#ifdef __APPLE__
#define _XOPEN_SOURCE 700  // or it hides ucontext
#define _DARWIN_C_SOURCE
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#endif

#include "cpu/fiber.hpp"

#include <sys/mman.h>
#include <ucontext.h>

#include <new>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "cpu/scratch.hpp"

namespace fastlin::cpu {
namespace {

// Only the pages that are touched take memory. An overflow faults in the guard below the stack.
constexpr std::size_t kStackBytes = 1 << 20, kGuardBytes = 64 << 10;

struct Context {
  ucontext_t registers{};
  const void* stack = nullptr;  // for AddressSanitizer, which must be told of each switch
  std::size_t stack_bytes = 0;
};

void arrive([[maybe_unused]] Context& from, [[maybe_unused]] void* frames) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(frames, &from.stack, &from.stack_bytes);
#endif
}

void switch_context(Context& from, Context& to) {
  void* frames = nullptr;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&frames, to.stack, to.stack_bytes);
#endif
  swapcontext(&from.registers, &to.registers);
  arrive(to, frames);
}

}  // namespace

struct Fiber::State {
  std::function<void()> body;
  void* memory;
  Context own, caller;
  Scratch::Space scratch;

  // makecontext passes only ints, so the address comes in halves.
  static void enter(unsigned high, unsigned low) {
    State& state = *reinterpret_cast<State*>(std::uint64_t{high} << 32 | low);
    arrive(state.caller, nullptr);
    state.body();
  }
};

Fiber::Fiber(std::function<void()> body) : state_(new State{std::move(body)}) {
  void* const memory = state_->memory =
      mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
           -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  mprotect(memory, kGuardBytes, PROT_NONE);

  Context& own = state_->own;
  getcontext(&own.registers);
  own.stack = own.registers.uc_stack.ss_sp = static_cast<char*>(memory) + kGuardBytes;
  own.stack_bytes = own.registers.uc_stack.ss_size = kStackBytes;
  const auto address = reinterpret_cast<std::uint64_t>(state_.get());
  makecontext(&own.registers, reinterpret_cast<void (*)()>(State::enter), 2,
              unsigned(address >> 32), unsigned(address));
}

Fiber::~Fiber() {
#ifdef __SANITIZE_ADDRESS__
  __asan_unpoison_memory_region(state_->own.stack, kStackBytes);
#endif
  munmap(state_->memory, kGuardBytes + kStackBytes);
}

void Fiber::resume() {
  state_->scratch.swap_with_thread();
  switch_context(state_->caller, state_->own);
  state_->scratch.swap_with_thread();
}

void Fiber::pause() { switch_context(state_->own, state_->caller); }

}  // namespace fastlin::cpu

#pragma once

#include <cstddef>

#include "core/portable.hpp"

namespace fastlin::cpu {

// Temporary memory from a stack that each thread keeps, so that a repeated kernel allocates
// nothing. What is taken is aligned to a cache line, and lasts until the Scratch goes out of scope.
class Scratch {
  struct Stack;

 public:
  // A stack for a fiber, which it puts in place of the stack of whichever thread runs it.
  class Space {
   public:
    Space();
    ~Space();
    Space(const Space&) = delete;
    void swap_with_thread();

   private:
    Stack* stack_;
  };

  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T>
  FASTLIN_INLINE T* take(Index count) {
    return static_cast<T*>(take_bytes(static_cast<std::size_t>(count) * sizeof(T)));
  }
  template <class T>
  FASTLIN_INLINE T* zeros(Index count) {
    T* memory = take<T>(count);
    __builtin_memset(memory, 0, static_cast<std::size_t>(count) * sizeof(T));
    return memory;
  }

 private:
  void* take_bytes(std::size_t bytes);

  Stack& stack_;
  std::size_t depth_;
};

// Aligned to a cache line; to be given back with std::free. Throws bad_alloc.
void* allocate_aligned(std::size_t bytes);

}  // namespace fastlin::cpu

// Picks the instruction set. CMake defines FASTLIN_HAS_<ISA> for those it compiled.
#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "cpu/host.hpp"

namespace fastlin::cpu {

namespace avx512 {
Host& device();
}
namespace avx2 {
Host& device();
}
namespace baseline {
Host& device();
}
namespace wide {
Host& device();
}

namespace {

struct Choice {
  const char* name;
  Host& device;
  bool has_bf16 = false, can_emulate_bf16 = true;
};

std::atomic<bool> forces_bf16 = false;

Choice choose() {
  const char* variable = std::getenv("FASTLIN_ISA");
  const std::string cap = variable && *variable ? variable : "avx512";
#ifdef FASTLIN_HAS_WIDE
  if (cap == "wide") return {"wide", wide::device()};
#endif
  if (cap != "avx512" && cap != "avx2" && cap != "baseline") {
    throw std::invalid_argument("FASTLIN_ISA must be avx512, avx2 or baseline, not '" + cap + "'");
  }
#ifdef FASTLIN_HAS_AVX512
  if (cap == "avx512" && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    return {"avx512", avx512::device(), __builtin_cpu_supports("avx512bf16") != 0, false};
  }
#endif
#ifdef FASTLIN_HAS_AVX2
  // Every CPU with these two has F16C, which older compilers cannot ask about.
  if (cap != "baseline" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return {"avx2", avx2::device()};
  }
#endif
#ifdef FASTLIN_HAS_BASELINE
  return {"baseline", baseline::device()};
#else
  throw std::runtime_error("this build has no kernels that the CPU and FASTLIN_ISA allow");
#endif
}

const Choice& choice() {
  static const Choice chosen = choose();
  return chosen;
}

}  // namespace

Host& device() { return choice().device; }
const char* instruction_set() { return choice().name; }

bool multiplies_bf16() { return choice().has_bf16 || (forces_bf16 && choice().can_emulate_bf16); }
void force_bf16(bool forces) { forces_bf16 = forces; }
bool is_bf16_forced() { return forces_bf16; }

}  // namespace fastlin::cpu

// Usage: native_tests [cases of each test] [the instruction set that must be in use]
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "cpu/host.hpp"
#include "tests.hpp"

using namespace fastlin;
using namespace fastlin::test;

int main(int argc, char** argv) {
  const int cases = argc > 1 ? std::atoi(argv[1]) : 200;
  if (argc > 2 && std::string_view(argv[2]) != cpu::instruction_set()) {
    std::printf("the kernels in use are %s, not %s\n", cpu::instruction_set(), argv[2]);
    return 1;
  }
  const bool passed = run_tests(kDeviceTests, cpu::device(), cpu::instruction_set(), cases);
  return !(run_tests(kHostTests, cpu::device(), "host only", cases) && passed);
}

#include "tests.hpp"

#include <cstdio>
#include <exception>

#include "arrays.hpp"
#include "cpu/threads.hpp"

namespace fastlin::test {

bool run_tests(std::span<const NamedTest> tests, Device& device, const char* title, int cases) {
  int failures = 0;
  Inputs::may_be_coded = device.is_host();
  for (const auto& [name, test] : tests) {
    for (int seed = 0; seed < cases; ++seed) {
      reseed(seed);
      cpu::set_threads(coin() ? pick({1, 2, 3}) : int(awkward(64)));
      using enum cpu::Sharing;
      cpu::force_sharing(pick({cheapest, cheapest, rows, replicas, features, kernels}));
      try {
        test(device);
      } catch (const std::exception& error) {
        std::printf("FAILED %s, seed %d: %s\n", name, seed, error.what());
        ++failures;
      }
    }
  }
  std::printf("%s: %d of %d cases failed\n", title, failures, cases * int(std::size(tests)));
  return failures == 0;
}

}  // namespace fastlin::test

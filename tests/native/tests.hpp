// Each test draws one random case, and throws if the device gets it wrong.
#pragma once

#include <span>
#include <utility>

#include "core/device.hpp"

namespace fastlin::test {

using Test = void(Device&);

Test gathers, converts, multiplies, runs_sparse_layers, drops_out, activates, takes_softmax,
    decides, updates, merges_statistics;
Test sums_training_losses, reduces_pointwise_losses, reduces_cross_entropy;
Test predicts, evaluates, descends;
Test blends, meets_at_barriers;

using NamedTest = std::pair<const char*, Test*>;

#define NAMED(test) {#test, test}
inline constexpr NamedTest kDeviceTests[] = {
    NAMED(gathers),
    NAMED(converts),
    NAMED(multiplies),
    NAMED(runs_sparse_layers),
    NAMED(drops_out),
    NAMED(activates),
    NAMED(takes_softmax),
    NAMED(decides),
    NAMED(updates),
    NAMED(merges_statistics),
    NAMED(sums_training_losses),
    NAMED(reduces_pointwise_losses),
    NAMED(reduces_cross_entropy),
    NAMED(predicts),
    NAMED(evaluates),
    NAMED(descends),
};
inline constexpr NamedTest kHostTests[] = {NAMED(blends), NAMED(meets_at_barriers)};

// Runs each test on that many seeds, prints the failures, and says whether all passed.
bool run_tests(std::span<const NamedTest> tests, Device& device, const char* title, int cases);

}  // namespace fastlin::test

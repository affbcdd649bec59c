// Tests of what only a GPU has. The rest are shared with the CPU, in tests/native.
#pragma once

#include "tests.hpp"

namespace fastlin::test {

// Of the device under test.
inline int ordinal = 0;

Test agrees_on_extreme_logits, marks_labels_out_of_range, multiplies_large_tiles,
    multiplies_infinities, updates_many_tensors, scatters_columns_of_any_scale;
Test feeds_rows, trains_as_the_cpu_does, replays_within_an_epoch, runs_in_a_callers_graph,
    survives_a_lack_of_memory;

Test keeps_only_spare_memory;

// These have one case, and run on one card.
inline constexpr NamedTest kSingleTests[] = {NAMED(keeps_only_spare_memory)};

inline constexpr NamedTest kGpuTests[] = {
    NAMED(agrees_on_extreme_logits),
    NAMED(marks_labels_out_of_range),
    NAMED(multiplies_large_tiles),
    NAMED(multiplies_infinities),
    NAMED(updates_many_tensors),
    NAMED(scatters_columns_of_any_scale),
    NAMED(feeds_rows),
    NAMED(trains_as_the_cpu_does),
    NAMED(replays_within_an_epoch),
    NAMED(runs_in_a_callers_graph),
    NAMED(survives_a_lack_of_memory),
};

}  // namespace fastlin::test

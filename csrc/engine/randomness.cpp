#include "engine/randomness.hpp"

#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "core/random.hpp"

namespace fastlin {
namespace {

enum Stream : std::uint64_t { kOrder, kDropout, kWeights };

std::uint64_t key_of(const Randomness& randomness, Stream stream, Index counter) {
  return random_bits(random_bits(random_bits(randomness.seed, randomness.rank), stream), counter);
}

// Fisher and Yates. std::shuffle would give other batches with another standard library.
void permute(std::span<Index> values, std::uint64_t key) {
  constexpr std::size_t kRun = 64;  // swaps whose misses overlap
  Index* partners[kRun];
  for (std::size_t first = 1; first < values.size(); first += kRun) {
    const std::size_t count = min(kRun, values.size() - first);
    for (std::size_t i = first; i < first + count; ++i) {
      const auto below = static_cast<unsigned __int128>(random_bits(key, i)) * (i + 1);
      __builtin_prefetch(partners[i - first] = &values[static_cast<std::size_t>(below >> 64)]);
    }
    for (std::size_t i = 0; i < count; ++i) std::swap(values[first + i], *partners[i]);
  }
}

}  // namespace

std::uint64_t Randomness::dropout_key(Index step) const { return key_of(*this, kDropout, step); }

void Randomness::initialize(std::span<float> parameters, Index layer, Index inputs) const {
  const std::uint64_t key = key_of(*this, kWeights, layer);
  const float unit = float(0x1p-15 / std::sqrt(double(inputs)));
  const Index count = std::ssize(parameters);
  constexpr Index kPerDraw = 4;  // of 16 bits each
  for (Index i = 0; i < count; i += kPerDraw) {
    std::uint64_t bits = random_bits(key, i / kPerDraw);
    for (Index k = 0; k < kPerDraw && i + k < count; ++k, bits >>= 16)
      parameters[i + k] = (std::int16_t(bits) + 0.5f) * unit;
  }
}

void Randomness::shuffle(std::span<Index> order, Index epoch, Index block) const {
  const std::uint64_t key = key_of(*this, kOrder, epoch);
  const Index rows = std::ssize(order), blocks = block > 0 ? ceil_div(rows, block) : 0;
  if (blocks <= kBlocksInWindow) {
    std::iota(order.begin(), order.end(), 0);
    return permute(order, key);
  }

  std::vector<Index> block_order(blocks);
  std::iota(block_order.begin(), block_order.end(), 0);
  permute(block_order, key);
  // Windows of equal size: a short last one would end the epoch on a few classes of a sorted file.
  const Index windows = ceil_div(blocks, kBlocksInWindow);
  auto next = order.begin();
  for (Index window = 0; window < windows; ++window) {
    const auto first = next;
    const Range mine = share(blocks, window, windows);
    for (Index b = mine.begin; b < mine.end; ++b) {
      const Index begin = block_order[b] * block, count = min(block, rows - begin);
      std::iota(next, next + count, begin);
      next += count;
    }
    permute({first, next}, random_bits(~key, window));
  }
}

}  // namespace fastlin

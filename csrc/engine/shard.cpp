#include "engine/shard.hpp"

#include <utility>

namespace fastlin {

Shard::Shard(Device& device, const Pass& whole, const Tiling& tiling, const Worker& worker,
             Workspace& memory, Terms* terms)
    : device_(device),
      whole_(whole),
      worker_(worker),
      split_(tiling.split_levels),
      terms_(terms),
      pass_(whole) {
  Model& model = pass_.model;
  Index widest_sum = 0;
  for (Index level = 0; level <= model.layers; ++level) {
    widths_.push_back(units(level).size());
    if (level > 0 && (is_split(level - 1) || is_split(level + 1)))
      widest_sum = max(widest_sum, widths_.back());
  }
  model.widths = widths_.data();
  Matrix& x = pass_.examples.features.dense;
  x = x.col_range(units(0));

  const Index item = size_of(model.real);
  model.standardizer = model.standardizer.from(first_unit(0), model.real);
  for (void** flat : {&model.parameters, &pass_.optimizer.first, &pass_.optimizer.second}) {
    if (*flat) *flat = memory.take(model.parameter_count(), item);
  }
  for (void*& place : terms[worker.index].places)
    place = memory.take(split_ ? tiling.tile_rows * widest_sum : model.parameter_count(), item);
  if (worker.index > 0) {
    const Index sums = pass_.step_count() * model.terms();
    pass_.loss_sums = static_cast<double*>(memory.take(sums, sizeof(double)));
    device.zero(pass_.loss_sums, sums * sizeof(double));
  }
  terms[worker.index].loss_sums = pass_.loss_sums;
  exchange(false);
}

Range Shard::units(Index level) const {
  const Index width = whole_.model.widths[level];
  return is_split(level) ? worker_.share(width, Tiling::kUnitGrain) : Range{0, width};
}

Matrix Shard::term_of(int worker, const Matrix& total) const {
  return Matrix::packed(terms_[worker].places[side_], total.dtype, total.rows, total.cols);
}

void Shard::add_up(const Matrix& total) {
  worker_.wait();
  for (int worker = 0; worker < worker_.count; ++worker)
    device_.convert({term_of(worker, total), total, worker > 0});
  side_ ^= 1;
}

void Shard::finish() {
  exchange(true);
  const Index sums = pass_.step_count() * pass_.model.terms();
  for (int worker = 1; !split_ && worker_.index == 0 && worker < worker_.count; ++worker) {
    for (Index i = 0; i < sums; ++i) pass_.loss_sums[i] += terms_[worker].loss_sums[i];
  }
  worker_.wait();  // the others may still be reading this worker's terms
}

void Shard::exchange(bool gives) {
  const Model &whole = whole_.model, &own = pass_.model;
  for (const auto& [shared_flat, own_flat] : {std::pair{whole.parameters, own.parameters},
                                              {whole_.optimizer.first, pass_.optimizer.first},
                                              {whole_.optimizer.second, pass_.optimizer.second}}) {
    for (Index layer = 0; shared_flat && layer < whole.layers; ++layer) {
      const Matrix shared = whole.block(shared_flat, layer).col_range(units(layer + 1));
      const Matrix mine = own.block(own_flat, layer);
      // Where all workers hold the same values, only the first copies them back.
      const auto copy = [&](Range rows, Index own_first, bool is_repeated) {
        const Matrix part = mine.row_range({own_first, own_first + rows.size()});
        if (!gives) return device_.convert({shared.row_range(rows), part});
        if (!is_repeated || worker_.index == 0) device_.convert({part, shared.row_range(rows)});
      };
      const Index inputs = whole.widths[layer];
      copy(units(layer), 0, !is_split(layer) && !is_split(layer + 1));
      if (whole.bias) copy({inputs, inputs + 1}, widths_[layer], !is_split(layer + 1));
    }
  }
}

}  // namespace fastlin

#include "engine/units.hpp"

#include "core/dispatch.hpp"

namespace fastlin {

void change_units(const Matrix& layer, Index features, Standardizer from, Standardizer to) {
  const auto at = [](const void* values, Index j, double absent) {
    return values ? static_cast<const double*>(values)[j] : absent;
  };
  with_float(layer.dtype, [&]<class T>() {
    std::vector<double> moved(layer.cols);
    for (Index j = 0; j < features; ++j) {
      const double old_scale = at(from.scale, j, 1), new_scale = at(to.scale, j, 1);
      const double gap = (at(to.shift, j, 0) - at(from.shift, j, 0)) * old_scale;
      const double ratio = new_scale == 0 ? 0 : old_scale / new_scale;
      T* weights = layer.at<T>(j);
      for (Index k = 0; k < layer.cols; ++k) {
        moved[k] += gap * weights[k];
        weights[k] = T(ratio * weights[k]);
      }
    }
    for (Index k = 0; layer.rows > features && k < layer.cols; ++k)
      *layer.at<T>(features, k) += moved[k];
  });
}

}  // namespace fastlin

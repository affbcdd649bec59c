#include "engine/network.hpp"

#include <algorithm>
#include <stdexcept>

namespace fastlin {
namespace {

void check_shape(const std::vector<Index>& widths, Index members) {
  if (widths.size() < 2 || std::ranges::min(widths) < 1) {
    throw std::invalid_argument("a network needs inputs and outputs, and no layer may be empty");
  }
  if (members < 1 || widths.back() % members != 0 || (members > 1 && widths.size() > 2)) {
    throw std::invalid_argument("members must be linear models that share the outputs evenly");
  }
  // In floating point, where the count cannot wrap around.
  double parameters = 0;
  for (std::size_t l = 1; l < widths.size(); ++l) parameters += (widths[l - 1] + 1.0) * widths[l];
  if (parameters > 0x1p44) throw std::bad_alloc();
}

}  // namespace

Network::Network(std::shared_ptr<Device> device, std::vector<Index> widths, const Model& settings)
    : device_(std::move(device)), widths_(std::move(widths)), model_(settings) {
  check_shape(widths_, model_.criterion.members);
  model_.widths = widths_.data();
  model_.layers = std::ssize(widths_) - 1;

  const Index item = size_of(model_.real);
  parameters_ = std::make_shared<Buffer>(*device_, model_.parameter_count(), item);
  device_->zero(parameters_->data(), parameters_->bytes());
  model_.parameters = parameters_->data();
  if (settings.standardizer) {
    shift_ = Buffer::copy_of(*device_, settings.standardizer.shift, model_.inputs(), item);
    scale_ = Buffer::copy_of(*device_, settings.standardizer.scale, model_.inputs(), item);
    model_.standardizer = {shift_.data(), scale_.data()};
  }
  device_->wait();  // passes run on their data's stream, which need not be this one
}

void Network::read(void* parameters) const {
  device_->download(parameters, parameters_->data(), parameters_->bytes());
}

void Network::write(const void* parameters) {
  device_->upload(parameters_->data(), parameters, parameters_->bytes());
}

std::vector<double> Network::evaluate(Dataset& data, double* gradient, double scale,
                                      Poll poll) const {
  data.check(model_, true);
  Device& device = data.device();
  const Index count = gradient ? model_.parameter_count() : 0;
  std::vector<double> sums(model_.terms());
  const Buffer stored_sums(device, model_.terms(), sizeof(double));
  const Buffer stored_gradient(device, count, size_of(model_.real));
  device.zero(stored_sums.data(), stored_sums.bytes());

  data.evaluate({.model = model_,
                 .loss_scale = scale,
                 .loss_sums = stored_sums.data<double>(),
                 .gradient = stored_gradient.data()},
                data.rows(), poll);

  device.download(sums.data(), stored_sums.data(), stored_sums.bytes());
  if (gradient) {
    const Buffer widened(device, device.is_host() ? 0 : count, sizeof(double));
    void* wide = device.is_host() ? gradient : widened.data();
    device.convert({Matrix::packed(stored_gradient.data(), model_.real, 1, count),
                    Matrix::packed(wide, DType::float64, 1, count)});
    if (!device.is_host()) device.download(gradient, wide, widened.bytes());
  }
  return sums;
}

bool Network::predict(Dataset& data, Readout readout, void* result, bool result_on_host,
                      Poll poll) const {
  data.check(model_, false);
  Device& device = data.device();
  const Selection rows = data.rows();
  const Index width = model_.outputs();
  const bool classes = readout == Readout::classes, downloads = result_on_host && !device.is_host();
  const Index row_bytes = classes ? Index{sizeof(Index)} : width * size_of(model_.real);

  // A CPU should find a window's outputs still cached, but needs enough rows to pay for a trip
  // through the weights, which for sparse rows is more than that allows.
  constexpr Index kMostOutputs = 1 << 22, kCachedOutputs = 1 << 18, kFewestRows = 1024;
  Index size = min(min(data.window(model_), rows.count), ceil_div(kMostOutputs, width));
  if (device.is_host() && !data.features().sparse) {
    size = min(size, max(kCachedOutputs / width, kFewestRows));
  }
  const Buffer raw(device, classes ? size * width : 0, size_of(model_.real));
  const Buffer staged(device, downloads ? size : 0, row_bytes);
  const Buffer flag(device, 1, sizeof(std::int32_t));
  device.zero(flag.data(), flag.bytes());

  for (Index begin = 0; begin < rows.count; begin += size) {
    const Selection window = rows.window(begin, size);
    void* const place = static_cast<char*>(result) + begin * row_bytes;
    void* const target = downloads ? staged.data() : place;
    const Matrix outputs =
        Matrix::packed(classes ? raw.data() : target, model_.real, window.count, width);
    data.predict(model_, window, outputs);

    device.decide(
        {outputs, classes ? static_cast<Index*>(target) : nullptr, flag.data<std::int32_t>()});
    if (readout == Readout::sigmoid) device.activate({outputs, outputs, Activation::sigmoid});
    if (readout == Readout::softmax || readout == Readout::log_softmax) {
      device.softmax({outputs, outputs, readout == Readout::log_softmax});
    }
    if (downloads) device.download(place, target, window.count * row_bytes);
    data.pause(poll);
  }
  std::int32_t non_finite = 0;
  device.download(&non_finite, flag.data(), flag.bytes());
  return !non_finite;
}

}  // namespace fastlin

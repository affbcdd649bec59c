#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/devices.hpp"
#include "bindings/host_arrays.hpp"
#include "bindings/ops.hpp"
#include "bindings/training.hpp"
#include "cpu/host.hpp"
#include "cpu/limits.hpp"
#include "cpu/threads.hpp"

// How threadpoolctl tells this library from others that are named _core.
extern "C" PYBIND11_EXPORT const char fastlin_has_threads = 1;

PYBIND11_MODULE(_core, module) {
  using namespace fastlin;
  module.def("instruction_set", cpu::instruction_set);
  module.def("multiplies_bf16", cpu::multiplies_bf16);
  module.def("force_bf16", cpu::force_bf16);
  module.def("has_openmp", cpu::has_openmp);
  module.def("get_num_threads", cpu::available_threads);
  module.def("set_num_threads", cpu::set_threads);
  module.def("limit_num_threads", cpu::limit_threads);
  module.def("force_sharing", [](int way) { cpu::force_sharing(cpu::Sharing(way)); });
  module.def("memory_limit", cpu::memory_limit);
  module.def("container_limits", [](const std::string& root) {
    const auto [cores, memory_bytes] = cpu::container_limits(root);
    return std::pair(cores, memory_bytes);
  });
  module.def("cuda_devices", bindings::cuda_devices);
  bindings::bind_ops(module);
  bindings::bind_losses(module);
  bindings::bind_dataset(module);
  bindings::bind_network(module);
  bindings::bind_trainer(module);
  bindings::bind_host_arrays(module);
  bindings::bind_table(module);
  bindings::bind_statistics(module);
  bindings::bind_design(module);
  bindings::bind_objective(module);
}

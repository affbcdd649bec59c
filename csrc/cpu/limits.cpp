#include "cpu/limits.hpp"

#include <sched.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <limits>
#include <sstream>
#include <thread>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace fastlin::cpu {
namespace {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

bool lists(const std::string& names, const std::string& name) {
  return ("," + names + ",").find("," + name + ",") != std::string::npos;
}

// The process's cgroup in the hierarchy with that controller, or with "" in version 2's.
std::string cgroup_of(const std::string& root, const std::string& controller) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string id, controllers, path;
       getline(file, id, ':') && getline(file, controllers, ':') && getline(file, path);) {
    if (lists(controllers, controller)) return path;
  }
  return "/";
}

// The folders of that cgroup and of all its visible ancestors. The format is in proc(5).
std::vector<std::string> cgroup_folders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; getline(mounts, line);) {
    std::istringstream fields(line);
    std::string skipped, top, mount_point, type, options;
    fields >> skipped >> skipped >> skipped >> top >> mount_point;
    while (fields >> skipped && skipped != "-") {
    }
    fields >> type >> skipped >> options;
    if (type != "cgroup2" && !(type == "cgroup" && lists(options, controller))) continue;

    // A container may have only a subtree of the hierarchy mounted, starting at `top`.
    std::string path = cgroup_of(root, type == "cgroup2" ? "" : controller);
    if (top != "/") path = (path + "/").starts_with(top + "/") ? path.substr(top.size()) : "";
    for (; path.find('/') != std::string::npos; path.resize(path.rfind('/')))
      folders.push_back(root + mount_point + path);
    folders.push_back(root + mount_point);
  }
  return folders;
}

// One of the numbers in a file. A missing file, "max" and -1 all mean that there is no limit.
double read_limit(const std::string& path, int position = 0) {
  std::ifstream file(path);
  double value = 0;
  for (int i = 0; i <= position; ++i) file >> value;
  return file && value > 0 ? value : kUnlimited;
}

int visible_cores() {
#if defined(_OPENMP)
  // OMP_PROC_BIND has pinned this thread, and only OpenMP knows the cores that it had before.
  if (omp_get_proc_bind() != omp_proc_bind_false) return omp_get_num_procs();
#endif
#if defined(CPU_COUNT)
  if (cpu_set_t cores; sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
#endif
  return max<int>(std::thread::hardware_concurrency(), 1);
}

}  // namespace

ContainerLimits container_limits(const std::string& root) {
  ContainerLimits limits{kUnlimited, kUnlimited};
  // Unlike min, fmin ignores the NaN of an unlimited quota over an unlimited period.
  for (const std::string& folder : cgroup_folders(root, "cpu")) {
    limits.cores = std::fmin(limits.cores,
                             read_limit(folder + "/cpu.max") / read_limit(folder + "/cpu.max", 1));
    limits.cores = std::fmin(limits.cores, read_limit(folder + "/cpu.cfs_quota_us") /
                                               read_limit(folder + "/cpu.cfs_period_us"));
  }
  for (const std::string& folder : cgroup_folders(root, "memory")) {
    for (const char* name : {"/memory.max", "/memory.limit_in_bytes"})
      limits.memory_bytes = min(limits.memory_bytes, read_limit(folder + name));
  }
  return limits;
}

int quota_cores() {
  static const double quota = std::ceil(container_limits().cores);
  return static_cast<int>(min<double>(max(quota, 1.0), std::numeric_limits<int>::max()));
}

int core_limit() { return min(visible_cores(), quota_cores()); }

Index memory_limit() {
  const double physical = double(sysconf(_SC_PHYS_PAGES)) * double(sysconf(_SC_PAGESIZE));
  return static_cast<Index>(min(physical, container_limits().memory_bytes));
}

}  // namespace fastlin::cpu

#include "server/backends/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "server/backends/plane.h"

namespace gradwire::backends {
namespace {

// The folders of this process's control group and of its ancestors, whose limits bind it too.
// Version 1 has a tree for each controller, and version 2 one tree, listed with no controller.
std::vector<std::string> GroupFolders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const size_t start = line.find(':') + 1;
    const size_t end = line.find(':', start);
    if (end == std::string::npos) continue;
    const std::string controllers = "," + line.substr(start, end - start) + ",";
    std::string tree = root + "/sys/fs/cgroup";
    if (absl::StrContains(controllers, "," + controller + ",")) {
      tree += "/" + controller;
    } else if (controllers != ",,") {
      continue;
    }
    for (std::string path = line.substr(end + 1); absl::StartsWith(path, "/");
         path.erase(path.rfind('/'))) {
      folders.push_back(tree + path);
    }
    folders.push_back(tree);
  }
  return folders;
}

// Leaves out cached files, which Linux drops before it kills.
uint64_t HeldBytes(const std::string& folder) {
  std::ifstream statistics(folder + "/memory.stat");
  uint64_t held = 0, bytes = 0;
  for (std::string name; statistics >> name >> bytes;) {
    if (name == "anon" || name == "shmem" || name == "sock") held += bytes;
  }
  return held;
}

}  // namespace

int AllowedCores(const std::string& root) {
  cpu_set_t affinity;
  int64_t cores = sched_getaffinity(0, sizeof(affinity), &affinity) == 0
                      ? CPU_COUNT(&affinity)
                      : std::thread::hardware_concurrency();
  for (const std::string& folder : GroupFolders(root, "cpu")) {
    int64_t quota = 0;  // "max" leaves it at zero.
    int64_t period = 0;
    std::ifstream(folder + "/cpu.max") >> quota >> period;
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, CeilDiv(quota, period));
  }
  if (const char* allotted = std::getenv("OMP_NUM_THREADS")) {
    // It may go on with a number for each level of nesting.
    if (int64_t count = 0; std::istringstream(allotted) >> count && count > 0)
      cores = std::min(cores, count);
  }
  return std::max<int>(cores, 1);
}

uint64_t AllowedMemoryBytes(const std::string& root) {
  uint64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const std::string& folder : GroupFolders(root, "memory")) {
    for (const char* file : {"/memory.max", "/memory.limit_in_bytes"}) {
      if (uint64_t limit = 0; std::ifstream(folder + file) >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

bool GroupIsNearlyKilled(const std::string& root) {
  // Enough for what several compiles can take between two looks.
  constexpr uint64_t kMostReserved = uint64_t{1} << 30;
  const std::vector<std::string> folders = GroupFolders(root, "memory");
  const auto dies_whole = [](const std::string& folder) {
    return std::ifstream(folder + "/memory.oom.group").get() == '1';
  };
  const auto nearly_full = [&](const std::string& folder) {
    uint64_t limit = 0;  // "max" leaves it at zero.
    std::ifstream(folder + "/memory.max") >> limit;
    return limit > 0 && HeldBytes(folder) > limit - std::min(limit / 16, kMostReserved);
  };
  return std::ranges::any_of(folders, dies_whole) && std::ranges::any_of(folders, nearly_full);
}

uint64_t PrivateBytes(int process) {
  uint64_t mapped = 0, resident = 0, shared = 0;
  std::ifstream("/proc/" + std::to_string(process) + "/statm") >> mapped >> resident >> shared;
  return (resident - shared) * sysconf(_SC_PAGESIZE);
}

std::string ProcessorName() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (absl::StartsWith(line, "model name")) {
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
    }
  }
  return "unknown processor";
}

}  // namespace gradwire::backends

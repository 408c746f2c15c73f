#include "server/backends/cuda/nvrtc.h"

#include <nvrtc.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "gradwire/status_macros.h"
#include "server/backends/cuda/cuda_backend.h"
#include "server/backends/cuda/shared_library.h"

namespace gradwire::backends {
namespace cuda {
namespace {

namespace fs = std::filesystem;

// clang-format off
#define GW_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs) \
  X(nvrtcCreateProgram) X(nvrtcCompileProgram) X(nvrtcDestroyProgram) X(nvrtcGetProgramLogSize) \
  X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN)
// clang-format on

struct Nvrtc {
  GW_NVRTC_FUNCTIONS(GW_DECLARE_FUNCTION)
  int major = 0;
  int minor = 0;

  std::string version() const { return absl::StrCat(major, ".", minor); }

  absl::Status Check(nvrtcResult result) const {
    if (result == NVRTC_SUCCESS) return absl::OkStatus();
    return absl::InternalError(absl::StrCat("NVRTC failed: ", nvrtcGetErrorString(result)));
  }
};

// Where NVRTC may be that the system's loader does not know of, in the order of the search.
std::vector<fs::path> Folders(const std::string& major) {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(value != nullptr ? value : "");
  };
  const std::vector<std::string> named =
      absl::StrSplit(variable("GRADWIRE_NVRTC_PATH"), ':', absl::SkipEmpty());
  std::vector<fs::path> folders(named.begin(), named.end());
  std::error_code error;
  if (const fs::path self = fs::read_symlink("/proc/self/exe", error); !error) {
    // In a wheel, this program is site-packages/gradwire_server/bin/gradwire-server.
    const fs::path prefix = self.parent_path().parent_path(), wheels = prefix.parent_path();
    if (prefix.filename() == "gradwire_server") {
      folders.push_back(wheels / "nvidia" / ("cu" + major) / "lib");
      folders.push_back(wheels / "nvidia/cuda_nvrtc/lib");
    }
    folders.push_back(prefix / "lib");
  }
  for (const std::string& root :
       {variable("CONDA_PREFIX"), variable("CUDA_HOME"), variable("CUDA_PATH"),
        "/usr/local/cuda-" + major, std::string("/usr/local/cuda")}) {
    if (!root.empty()) folders.insert(folders.end(), {root + "/lib64", root + "/lib"});
  }
  folders.emplace_back(GRADWIRE_CUDA_LIBRARY_DIR);
  return folders;
}

// The bare name for the system's loader, and then each file of that name.
std::vector<std::string> Candidates(const std::string& major) {
  const std::string name = "libnvrtc.so." + major;
  std::vector<std::string> paths = {name};
  for (const fs::path& folder : Folders(major)) {
    if (std::error_code error; fs::exists(folder / name, error)) paths.push_back(folder / name);
  }
  return paths;
}

absl::StatusOr<Nvrtc> Load(const std::string& path) {
  GW_ASSIGN_OR_RETURN(SharedLibrary library, SharedLibrary::Open({path}));
  Nvrtc api;
  GW_NVRTC_FUNCTIONS(GW_FIND_FUNCTION)
  GW_RETURN_IF_ERROR(library.status());
  GW_RETURN_IF_ERROR(api.Check(api.nvrtcVersion(&api.major, &api.minor)));
  return api;
}

// NVRTC opens its builtins by their bare name, and some releases do not look beside themselves. The
// loader answers that with a library that is already loaded.
void LoadBuiltins(const Nvrtc& api) {
  std::vector<fs::path> folders = Folders(absl::StrCat(api.major));
  if (Dl_info own; dladdr(reinterpret_cast<void*>(api.nvrtcVersion), &own) != 0) {
    folders.insert(folders.begin(), fs::path(own.dli_fname).parent_path());
  }
  std::vector<std::string> paths;
  paths.reserve(folders.size());
  for (const fs::path& folder : folders) {
    paths.push_back(folder / ("libnvrtc-builtins.so." + api.version()));
  }
  SharedLibrary::Open(paths).IgnoreError();  // If it finds none either, its compile says so.
}

// A compile's process finds again the NVRTC that the server chose.
absl::StatusOr<Nvrtc> LoadVersion(const std::string& version) {
  for (const std::string& path : Candidates(version.substr(0, version.find('.')))) {
    absl::StatusOr<Nvrtc> api = Load(path);
    if (!api.ok() || api->version() != version) continue;
    LoadBuiltins(*api);
    return api;
  }
  return absl::InternalError(absl::StrCat("NVRTC ", version, " has gone since the server started"));
}

absl::StatusOr<CompileJob> JobFor(const Nvrtc& api, int architecture) {
  int count = 0;
  GW_RETURN_IF_ERROR(api.Check(api.nvrtcGetNumSupportedArchs(&count)));
  std::vector<int> supported(count);
  GW_RETURN_IF_ERROR(api.Check(api.nvrtcGetSupportedArchs(supported.data())));
  if (std::ranges::count(supported, architecture) == 0) {
    return absl::FailedPreconditionError(
        absl::StrCat("NVRTC ", api.version(), " cannot compile for sm_", architecture));
  }
  // A cubin for the device itself, since an older driver could not read this NVRTC's PTX. Fusing is
  // our compiler's to decide.
  CompileJob job{
      "nvrtc",
      api.version(),
      {absl::StrCat("--gpu-architecture=sm_", architecture), "--fmad=false", "--std=c++17"}};
  // From 12.9 it has a cache of its own, for which it would start the driver in each compile.
  if (api.major * 100 + api.minor >= 1209) job.options.emplace_back("--no-cache");
  return job;
}

}  // namespace

absl::StatusOr<CompileJob> NvrtcJobFor(int driver_version, int architecture,
                                       absl::FunctionRef<absl::Status(const CompileJob&)> trial) {
  constexpr int kOldestMajor = 12;
  constexpr int kOldestFor13 = 75;  // Of the architectures.
  // A driver loads cubins of its own major version and older ones.
  const int newest = driver_version / 1000;
  if (newest < kOldestMajor) {
    return absl::FailedPreconditionError("the NVIDIA driver is older than CUDA 12");
  }
  std::vector<std::string> reasons;
  std::set<std::string> versions;
  for (int major = newest; major >= kOldestMajor; --major) {
    for (const std::string& path : Candidates(absl::StrCat(major))) {
      const absl::StatusOr<Nvrtc> api = Load(path);
      if (!api.ok() && fs::path(path).has_parent_path())
        reasons.emplace_back(api.status().message());
      if (!api.ok() || !versions.insert(api->version()).second) continue;
      absl::StatusOr<CompileJob> job = JobFor(*api, architecture);
      const absl::Status status = job.ok() ? trial(*job) : job.status();
      if (status.ok()) return job;
      reasons.emplace_back(status.message());
    }
  }
  if (reasons.empty()) reasons.emplace_back("none was found");
  const bool needs_12 = newest == kOldestMajor || architecture < kOldestFor13;
  return absl::FailedPreconditionError(
      absl::StrCat("no NVRTC suits this driver and GPU (", absl::StrJoin(reasons, "; "),
                   "). `pip install ", needs_12 ? "nvidia-cuda-nvrtc-cu12" : "'gradwire[cuda]'",
                   "` brings one, or GRADWIRE_NVRTC_PATH can name its folder"));
}

}  // namespace cuda

absl::StatusOr<std::string> CompileWithNvrtc(const CompileJob& job) {
  GW_ASSIGN_OR_RETURN(const cuda::Nvrtc api, cuda::LoadVersion(job.compiler_version));
  nvrtcProgram program = nullptr;
  GW_RETURN_IF_ERROR(api.Check(
      api.nvrtcCreateProgram(&program, job.source.c_str(), "kernel.cu", 0, nullptr, nullptr)));
  const absl::Cleanup destroy = [&] { api.nvrtcDestroyProgram(&program); };

  std::vector<const char*> options;
  options.reserve(job.options.size());
  for (const std::string& option : job.options) options.push_back(option.c_str());
  const absl::Status compiled =
      api.Check(api.nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data()));
  size_t size = 0;
  if (!compiled.ok()) {
    GW_RETURN_IF_ERROR(api.Check(api.nvrtcGetProgramLogSize(program, &size)));
    std::vector<char> log(size + 1);
    GW_RETURN_IF_ERROR(api.Check(api.nvrtcGetProgramLog(program, log.data())));
    return absl::InternalError(absl::StrCat(compiled.message(), ": ", log.data()));
  }
  GW_RETURN_IF_ERROR(api.Check(api.nvrtcGetCUBINSize(program, &size)));
  std::string cubin(size, '\0');
  GW_RETURN_IF_ERROR(api.Check(api.nvrtcGetCUBIN(program, cubin.data())));
  return cubin;
}

}  // namespace gradwire::backends

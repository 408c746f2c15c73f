#include "server/backends/choice.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gradwire/status_macros.h"
#include "server/backends/cpu/cpu_backend.h"
#include "server/backends/cpu/imports.h"
#include "server/backends/cpu/llvm.h"
#include "server/backends/host.h"
#include "server/backends/reference/reference_backend.h"

namespace gradwire::backends {
namespace {

// Float64 multiply-adds a second, for each lane of a core's vectors. Our loops keep about one unit
// busy at 4 GHz, or two at 2 GHz.
constexpr double kRateOfLane = 4e9;

}  // namespace

absl::StatusOr<Choice> ChooseBackend(const std::string& name, int threads, const Compile& compile) {
  Choice choice{.reason = "it was asked for"};
  if (name == "reference") return Choice{MakeReferenceBackend(), choice.reason};
  if (threads == 0) threads = AllowedCores();
  if (name == "cuda" || name == "auto") {
    const double cores = kRateOfLane * cpu::NativeLanes(cpu::DetectHost()) * threads;
    std::vector<std::string> unused;
    auto cuda = MakeCudaBackend({name == "auto" ? cores : 0, compile}, unused);
    choice.unused_gpus = absl::StrJoin(unused, "; ");
    if (cuda.ok()) {
      choice.backend = *std::move(cuda);
      if (name == "auto") choice.reason = "it is faster in float64 than the processor";
      if (!unused.empty()) absl::StrAppend(&choice.reason, ". Not used: ", choice.unused_gpus);
      return choice;
    }
    choice.reason = absl::StrCat(name == "cuda" ? "CUDA cannot be used: " : "CUDA is not used: ",
                                 cuda.status().message());
    if (name == "cuda") return absl::FailedPreconditionError(choice.reason);
  } else if (name != "cpu") {
    return absl::InvalidArgumentError("the backend must be auto, cuda, cpu or reference, not " +
                                      name);
  }
  GW_ASSIGN_OR_RETURN(choice.backend, MakeCpuBackend({.threads = threads}));
  return choice;
}

absl::StatusOr<std::string> CompileHere(const CompileJob& job) {
  return job.compiler == "llvm" ? cpu::CompileWithLlvm(job) : CompileWithNvrtc(job);
}

}  // namespace gradwire::backends

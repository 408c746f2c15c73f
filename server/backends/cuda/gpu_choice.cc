#include "server/backends/cuda/gpu_choice.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "server/backends/cuda/emit_cuda.h"
#include "server/backends/cuda/nvrtc.h"

namespace gradwire::backends::cuda {
namespace {

using Model = std::vector<std::unique_ptr<Gpu>>;

// Its logarithm comes from NVRTC's library of builtins.
constexpr char kTrialSource[] =
    "extern \"C\" __global__ void gw_trial(double* out) { out[threadIdx.x] = log(1.0 + "
    "threadIdx.x); }\n";

absl::Status RunTrial(const Gpu& gpu, const std::string& cubin) {
  Module module(gpu);
  Buffer out(gpu, Buffer::kPinnedHost);
  Stream stream(gpu);
  GW_RETURN_IF_ERROR(module.Load(cubin));
  GW_ASSIGN_OR_RETURN(const Function function, module.Find("gw_trial"));
  GW_RETURN_IF_ERROR(out.Reserve(kThreadsPerBlock));
  GW_RETURN_IF_ERROR(stream.Open());
  uint64_t address = out.at();
  GW_RETURN_IF_ERROR(stream.Launch(function, 1, 1, {&address, 1}));
  GW_RETURN_IF_ERROR(stream.Finish());
  for (int k = 0; k < kThreadsPerBlock; ++k) {
    if (!(std::abs(out.host()[k] - std::log1p(k)) < 1e-14)) {
      return absl::InternalError("a trial kernel gave a wrong answer");
    }
  }
  return absl::OkStatus();
}

double RateOf(const Model& model) {
  return model.empty() ? 0 : model.size() * model[0]->float64_rate();
}

// Returns whether any was dropped.
bool DropFailures(Model& model, absl::FunctionRef<absl::Status(Gpu&)> check,
                  std::vector<std::string>& unused) {
  return std::erase_if(model, [&](const std::unique_ptr<Gpu>& gpu) {
           const absl::Status status = check(*gpu);
           if (!status.ok()) unused.push_back(absl::StrCat(gpu->Label(), ": ", status.message()));
           return !status.ok();
         }) > 0;
}

void DropAll(Model& model, const std::string& reason, std::vector<std::string>& unused) {
  DropFailures(model, [&](Gpu&) { return absl::FailedPreconditionError(reason); }, unused);
}

}  // namespace

// A model that loses a GPU is weighed again. None is opened before it is the fastest that is left.
ChosenGpus ChooseGpus(std::vector<std::unique_ptr<Gpu>> visible, const CudaOptions& options,
                      std::vector<std::string>& unused) {
  std::vector<Model> models;
  std::map<std::pair<std::string, int>, size_t> places;
  for (auto& gpu : visible) {
    const auto [place, is_new] =
        places.try_emplace({gpu->device().name, gpu->device().compute_units}, models.size());
    if (is_new) models.emplace_back();
    models[place->second].push_back(std::move(gpu));
  }

  ChosenGpus chosen;
  while (chosen.gpus.empty() && !models.empty()) {
    Model& model = *std::ranges::max_element(models, {}, RateOf);
    if (RateOf(model) <= options.rate_to_beat) break;
    if (DropFailures(model, [](Gpu& gpu) { return gpu.Open(); }, unused)) continue;

    std::string cubin;
    const auto compiles = [&](CompileJob job) -> absl::Status {
      if (!options.compile) return absl::OkStatus();
      job.source = kTrialSource;
      GW_ASSIGN_OR_RETURN(cubin, options.compile(job));
      return absl::OkStatus();
    };
    auto job = NvrtcJobFor(model[0]->driver_version(), model[0]->architecture(), compiles);
    if (!job.ok()) {
      DropAll(model, std::string(job.status().message()), unused);
    } else if (!options.compile ||
               !DropFailures(model, [&](Gpu& gpu) { return RunTrial(gpu, cubin); }, unused)) {
      chosen = {std::exchange(model, {}), *std::move(job)};
    }
  }
  for (Model& model : models) {
    DropAll(model,
            chosen.gpus.empty()
                ? absl::StrFormat("it is slower in float64 than the processor, at about %.3g "
                                  "against %.3g GFLOP/s",
                                  2e-9 * RateOf(model), 2e-9 * options.rate_to_beat)
                : "a server uses GPUs of one model, and another is at least as fast",
            unused);
  }
  return chosen;
}

}  // namespace gradwire::backends::cuda

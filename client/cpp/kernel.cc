// Compiling and explaining a kernel, and giving values to its parameters.

#include "gradwire/kernel.h"

#include <algorithm>
#include <atomic>

#include "absl/strings/str_cat.h"
#include "client/cpp/events.h"
#include "client/cpp/node.h"
#include "client/cpp/resources.h"
#include "gradwire/ir/ids.h"
#include "gradwire/ir/proto.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

void WriteUse(const Use& use, v1::Use& message) {
  if (use.summand) message.set_summand(static_cast<v1::Summand>(*use.summand));
  message.set_derivatives(static_cast<v1::Derivatives>(use.derivatives));
}

// Names what a Compile leaves on a server: the kernel, and the code of each use.
std::vector<std::string> NamesOfCode(const std::string& id, const std::vector<Use>& uses) {
  std::vector<std::string> names = {id};
  for (const auto& [summand, derivatives] : uses) {
    names.push_back(absl::StrCat(id, " ", summand ? static_cast<int>(*summand) : -1, " ",
                                 static_cast<int>(derivatives)));
  }
  return names;
}

absl::Status CheckNoIntegral(const Model& model) {
  if (internal::LoweredIntegral::In(model).empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "only a Likelihood computes a model that holds an Integral; for a kernel, put a parameter in "
      "its place, and give that the Sum of the integrand");
}

absl::Status CheckNames(const ir::Kernel& kernel) {
  using internal::CheckUtf8;
  for (const ir::Input& input : kernel.inputs())
    GW_RETURN_IF_ERROR(CheckUtf8("column", input.name));
  for (const ir::Parameter& parameter : kernel.parameters()) {
    GW_RETURN_IF_ERROR(CheckUtf8("parameter", parameter.name));
  }
  for (const ir::Output& output : kernel.outputs()) {
    GW_RETURN_IF_ERROR(CheckUtf8("output", output.name));
  }
  return absl::OkStatus();
}

}  // namespace

namespace internal {

absl::StatusOr<std::vector<v1::Points>> ToMessages(const char* owner,
                                                   const ParameterList& parameters,
                                                   std::span<const Point> points,
                                                   const NamedValues& fixed, uint64_t run) {
  if (points.empty()) return absl::InvalidArgumentError("a call needs at least one point");
  GW_ASSIGN_OR_RETURN(const std::vector<double> fixed_values, parameters.FixedValuesWith(fixed));
  std::vector<v1::Points> messages;
  for (size_t k = 0; k < points.size(); ++k) {
    if (points[k].size() != parameters.names().size()) {
      return absl::InvalidArgumentError(
          absl::StrCat("point ", k, " has ", points[k].size(), " values but the ", owner, " has ",
                       parameters.names().size(), " free parameters"));
    }
    if (run == 0 || k % run == 0) {
      messages.emplace_back().mutable_fixed_values()->Add(fixed_values.begin(), fixed_values.end());
    }
    messages.back().set_count(messages.back().count() + 1);
    messages.back().mutable_free_values()->Add(points[k].begin(), points[k].end());
  }
  return messages;
}

absl::StatusOr<Kernel> CompiledKernel::Send(std::shared_ptr<const Cluster> cluster,
                                            const Model& model, std::vector<Use> uses) {
  GW_RETURN_IF_ERROR(CheckNames(model.kernel()));
  std::shared_ptr<const CompiledKernel> compiled(
      new CompiledKernel(std::move(cluster), model, std::move(uses)));
  for (const Use& use : compiled->uses_) GW_RETURN_IF_ERROR(compiled->CheckUse(use));
  GW_ASSIGN_OR_RETURN(const bool cached, compiled->SendToAll());
  return Access::KernelOf(std::move(compiled), cached);
}

Kernel CompiledKernel::WithModel(const Model& model) const {
  return Access::KernelOf(
      std::shared_ptr<const CompiledKernel>(new CompiledKernel(cluster_, model, uses_)),
      /*was_cached=*/true);
}

CompiledKernel::CompiledKernel(std::shared_ptr<const Cluster> cluster, const Model& model,
                               std::vector<Use> uses)
    : cluster_(std::move(cluster)),
      model_(model),
      uses_(std::move(uses)),
      id_(ir::KernelId(model.kernel())) {}

absl::StatusOr<bool> CompiledKernel::SendToAll() const {
  GW_RETURN_IF_ERROR(CheckNotForked());
  GW_RETURN_IF_ERROR(CheckDeadline());
  const std::vector<std::string> code = NamesOfCode(id_, uses_);
  if (cluster_->compiled().HasAll(code)) return true;
  std::atomic<bool> cached = true;
  GW_RETURN_IF_ERROR(cluster_->Persist([&](const Roster& roster) {
    const auto live = roster.Live();
    std::vector<absl::Status> outcomes = Together(live.size(), [&](size_t k) {
      const absl::StatusOr<bool> had_it = SendTo(*live[k]);
      if (had_it.ok() && !*had_it) cached = false;
      return had_it.status();
    });
    // A replica that was lost meanwhile will say that it lacks the kernel, if it comes back.
    if (!std::ranges::all_of(outcomes, WasInterrupted)) std::erase_if(outcomes, WasInterrupted);
    return FirstFailure(outcomes);
  }));
  cluster_->compiled().Add(code);
  return cached.load();
}

absl::StatusOr<bool> CompiledKernel::SendTo(const Connection& connection) const {
  v1::CompileRequest request;
  *request.mutable_kernel() = ir::ToProto(model_.kernel());
  for (const Use& use : uses_) WriteUse(use, *request.add_uses());
  request.set_keep_only(uses_.empty());
  v1::CompileResponse response;
  GW_RETURN_IF_ERROR(connection.Retry({}, [&] { return connection.Call(request, response); }));
  if (response.kernel_id() != id_) return BadAnswer("it names another kernel than " + id_);
  return response.cached();
}

absl::Status CompiledKernel::CheckUse(const Use& use) const {
  if (use.derivatives != Derivatives::kHessian) return absl::OkStatus();
  if (!use.summand) return absl::InvalidArgumentError("only a sum has a Hessian");
  if (model_.kernel().form() == ir::Form::kGradient) {
    return absl::InvalidArgumentError(
        "a gradient model has no Hessian, since the server runs its derivatives as given: make a "
        "ScalarModel of its root");
  }
  return absl::OkStatus();
}

uint64_t CompiledKernel::bytes_per_point() const {
  // A complex gradient, or a real one and its moment, and room to spare for the rest, which also
  // keeps the count modest.
  return 2 * sizeof(double) * model_.kernel().free_count() + 256;
}

uint64_t CompiledKernel::BytesPerMatrixRow(bool hessian, bool moments) const {
  const ir::Kernel& kernel = model_.kernel();
  const uint64_t matrices = (hessian ? kernel.derivative_kind().parts() : 0) + (moments ? 1 : 0);
  return matrices * kernel.free_count() * sizeof(double);
}

absl::StatusOr<std::vector<v1::Points>> CompiledKernel::ToMessages(std::span<const Point> points,
                                                                   const NamedValues& fixed,
                                                                   uint64_t longest_run) const {
  GW_RETURN_IF_ERROR(CheckNoIntegral(model_));
  const uint64_t fitting = std::min(kChunkBytes / bytes_per_point(), longest_run);
  return internal::ToMessages("kernel", model_.parameters(), points, fixed,
                              cluster_->Within("points", fitting));
}

}  // namespace internal

absl::StatusOr<Kernel> Client::Compile(const Model& model, const CompileOptions& options) const {
  GW_RETURN_IF_ERROR(CheckNoIntegral(model));
  const std::vector<Use> uses = options.uses.empty() ? std::vector<Use>(1) : options.uses;
  return internal::CompiledKernel::Send(cluster_, model, uses);
}

const Model& Kernel::model() const { return compiled_->model(); }
const std::string& Kernel::id() const { return compiled_->id(); }

absl::StatusOr<Point> Kernel::PointWith(const NamedValues& values) const {
  return model().parameters().PointWith(values);
}

absl::StatusOr<Explanation> Kernel::Explain(const Use& use, const ExplainOptions& options) const {
  GW_RETURN_IF_ERROR(compiled_->CheckUse(use));
  v1::ExplainRequest request;
  request.set_kernel_id(id());
  WriteUse(use, *request.mutable_use());
  request.set_gpu_architecture(options.gpu_architecture);
  v1::ExplainResponse response;
  GW_RETURN_IF_ERROR(compiled_->cluster().Persist([&](const internal::Roster& roster) {
    const auto replica = roster.Live().front();
    return replica->Retry({compiled_.get()}, [&] { return replica->Call(request, response); });
  }));
  Explanation explanation{response.listing(), response.plan(), response.source()};
  for (const v1::GpuFunction& function : response.gpu_functions()) {
    explanation.gpu_functions.push_back({function.name(), function.registers(),
                                         function.stack_bytes(), function.shared_bytes(),
                                         function.resident_threads()});
  }
  return explanation;
}

}  // namespace gradwire

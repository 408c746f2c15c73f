// A model that a server has compiled.

#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gradwire/calls.h"
#include "gradwire/dataset.h"
#include "gradwire/expression.h"

namespace gradwire {

namespace internal {
class CompiledKernel;
class BatchEvaluator;
struct Access;
}  // namespace internal

// Evaluates batch after batch over one call to the server, holding only the batch in hand.
// One thread at a time may use it. After a move, it can only be assigned to or destroyed.
class EvaluateStream {
 public:
  EvaluateStream(EvaluateStream&&) noexcept;
  EvaluateStream& operator=(EvaluateStream&&) noexcept;
  ~EvaluateStream();

  // The results for all of `batch`, one for each point. Row numbers go on from the last batch that
  // succeeded. A failure does not end the stream.
  absl::StatusOr<std::vector<Evaluation>> Next(const Columns& batch);

  // Tells the server that no batch follows. Without it, the server sees a cancelled call.
  absl::Status Finish();

 private:
  friend class Kernel;
  explicit EvaluateStream(std::unique_ptr<internal::BatchEvaluator> evaluator);

  std::unique_ptr<internal::BatchEvaluator> evaluator_;
};

struct ExplainOptions {
  // If not zero, the answer is how the CUDA backend would run the kernel on this architecture, such
  // as 90 for sm_90. The server then needs NVRTC, but no GPU.
  uint32_t gpu_architecture = 0;
};

// What one compiled function asks of a GPU.
struct GpuFunction {
  std::string name;
  uint32_t registers = 0;         // For each thread.
  uint32_t stack_bytes = 0;       // For each thread: spills, local arrays and callees together.
  uint32_t shared_bytes = 0;      // For each block.
  uint32_t resident_threads = 0;  // How many these leave room for on a multiprocessor.
};

// How the server runs a kernel. The texts are for people, and their form may change.
struct Explanation {
  std::string listing, plan, source;
  std::vector<GpuFunction> gpu_functions;  // If a GPU architecture was named.
};

// Made by Client::Compile. Cheap to copy, and safe to share between threads.
class Kernel {
 public:
  // There is no move, so that no Kernel is ever empty.
  Kernel(const Kernel&) = default;
  Kernel& operator=(const Kernel&) = default;

  const Model& model() const;
  const std::string& id() const;
  // Whether Compile found the code already made, by this client or on the server.
  bool was_cached() const { return was_cached_; }

  // The model's start values, but for those named.
  absl::StatusOr<Point> PointWith(const NamedValues& values) const;

  // Only the columns that the kernel reads are sent.
  absl::StatusOr<Evaluation> Evaluate(const Columns& columns, const Point& point,
                                      const EvaluateOptions& options = {}) const;
  absl::StatusOr<Evaluation> Evaluate(const Dataset& dataset, const Point& point,
                                      const EvaluateOptions& options = {}) const;

  // One result for each point.
  absl::StatusOr<std::vector<Evaluation>> EvaluateMany(const Columns& columns,
                                                       const std::vector<Point>& points,
                                                       const EvaluateOptions& options = {}) const;
  absl::StatusOr<std::vector<Evaluation>> EvaluateMany(const Dataset& dataset,
                                                       const std::vector<Point>& points,
                                                       const EvaluateOptions& options = {}) const;

  absl::StatusOr<EvaluateStream> Stream(const std::vector<Point>& points,
                                        const EvaluateOptions& options = {}) const;

  // For many points or many terms, see Client::Sum.
  absl::StatusOr<PointSum> Sum(const Dataset& dataset, const Point& point,
                               const SumOptions& options = {}) const;

  absl::StatusOr<Explanation> Explain(const Use& use = {},
                                      const ExplainOptions& options = {}) const;

 private:
  friend struct internal::Access;
  Kernel(std::shared_ptr<const internal::CompiledKernel> compiled, bool was_cached)
      : compiled_(std::move(compiled)), was_cached_(was_cached) {}

  std::shared_ptr<const internal::CompiledKernel> compiled_;
  bool was_cached_;
};

}  // namespace gradwire

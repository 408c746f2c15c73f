// A dataset's events as one call sees them: numbered from its first row, and perhaps resampled.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/runtime/runtime.h"

namespace gradwire::runtime {

// What a sum takes for a weight w, after any bootstrap. The input "@weight" stays w.
enum class Weighting {
  kPlain,
  kNegative,  // w where that is negative, and otherwise 0.
  kSquare,
  kRoot,  // sqrt(|w|).
};

struct Bootstrap {
  uint64_t seed;
  bool counts = false;  // Whether the weights are counts, and not the weights of single events.
};

// The planes that it makes, for other weights and for the supplied inputs, go in the cache of
// stored columns. Those of a batch, and those with no room there, count as the call's memory. Keeps
// references to its arguments.
class EventSource {
 public:
  EventSource(Runtime& runtime, const Caller& caller, const Dataset& dataset,
              uint64_t first_row = 0, std::optional<Bootstrap> bootstrap = std::nullopt,
              Weighting weighting = Weighting::kPlain)
      : runtime_(runtime),
        caller_(caller),
        dataset_(dataset),
        first_row_(first_row),
        bootstrap_(bootstrap),
        // Each weighting but one leaves a weight of 1 as it is.
        weighting_(dataset.weights || bootstrap_ || weighting == Weighting::kNegative
                       ? weighting
                       : Weighting::kPlain) {}

  absl::StatusOr<backends::Events> For(const ir::Kernel& kernel) const;
  absl::StatusOr<double> WeightSum() const;

  // Tells apart the sources of one dataset that give `kernel` different inputs or, if
  // `with_weights`, different weights. All keys have one length.
  std::string Key(const ir::Kernel& kernel, bool with_weights) const;

 private:
  struct Made;
  using Fill = absl::FunctionRef<void(Made&, int64_t first, int64_t end)>;

  // `fill` is given a plane with a word for each event, and runs of the events in order.
  absl::StatusOr<std::shared_ptr<const Made>> Find(const std::string& name, Fill fill) const;
  // The weights after any bootstrap, and then `weighting`.
  absl::StatusOr<std::shared_ptr<const Made>> Weights(Weighting weighting) const;
  std::string NameOfWeights(Weighting weighting) const;
  bool changes_weights() const { return bootstrap_ || weighting_ != Weighting::kPlain; }
  absl::StatusOr<backends::SharedPlane> Ones() const;
  absl::StatusOr<backends::SharedPlane> RowNumbers() const;

  Runtime& runtime_;
  const Caller& caller_;
  const Dataset& dataset_;
  const uint64_t first_row_;
  const std::optional<Bootstrap> bootstrap_;
  const Weighting weighting_;
};

}  // namespace gradwire::runtime

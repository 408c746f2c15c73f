// A validated likelihood. fit.proto says what each part means.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "gradwire/v1/fit.pb.h"
#include "server/fit/matrix.h"
#include "server/runtime/dataset.h"
#include "server/runtime/kernel_cache.h"

namespace gradwire::fit {

struct Range {
  bool Contains(double value) const { return low <= value && value <= high; }
  double width() const { return high - low; }

  double low = -kInfinity, high = kInfinity;
};

struct Parameter {
  // Where a fit may take it, which for a periodic one is anywhere.
  Range limits() const { return periodic ? Range() : bounds; }
  // Its name, fit to stand in a message.
  std::string Quoted() const;

  std::string name;
  double value;
  bool fixed, periodic;
  Range bounds;
  std::optional<Range> start_range;
  uint32_t position;  // Among the free parameters, or among the fixed ones.
};

struct Shard {
  v1::DatasetShard sent;
  std::shared_ptr<const runtime::Dataset> events;  // Null if the client relays the sums.
};

struct Dataset {
  std::vector<Shard> shards;
  bool weighted;
  uint64_t origin;
  bool is_data = false;        // Of some part.
  bool is_simulation = false;  // Of some part, or integrated over and not data.
};

// A kernel, and where the values of its parameters come from.
//
// The variables of a likelihood are its free parameters, then its integrals, and then its fixed
// parameters. Derivatives are taken by the first two kinds.
struct Binding {
  runtime::KnownKernel kernel;
  std::vector<uint32_t> free;   // A variable for each of the kernel's free parameters.
  std::vector<uint32_t> fixed;  // A position among the likelihood's fixed parameters for each.
  uint32_t depth = 0;           // How deeply the integrals that it reads are nested.
};

struct Integral {
  Binding binding;
  uint32_t dataset;
};

struct Part {
  bool is_least_squares() const { return form == v1::PART_FORM_LEAST_SQUARES; }

  v1::PartForm form;
  Binding binding;
  std::optional<uint32_t> data, simulation;
  double scale;
};

// Immutable. It keeps its kernels and datasets alive.
struct Likelihood {
  size_t free_count() const { return free.size(); }
  // Of the variables that have derivatives.
  size_t varying_count() const { return free.size() + integrals.size(); }
  const Parameter& Free(size_t position) const { return parameters[free[position]]; }
  bool IsWeighted(const Part& part) const { return part.data && datasets[*part.data].weighted; }
  // The sums for one value: one for each formula, and for each shard that is summed over.
  uint64_t TermCount() const;

  std::vector<Parameter> parameters;
  std::vector<uint32_t> free;  // Positions in `parameters`.
  Vector fixed_values;
  std::vector<Dataset> datasets;
  std::vector<Integral> integrals;
  std::vector<Part> parts;
  bool weighted = false;  // Whether any part's data are.
};

// Each gives something empty for what the server does not hold, and reports that by its own means.
struct Finders {
  absl::FunctionRef<runtime::KnownKernel(const std::string& id)> kernel;
  absl::FunctionRef<std::shared_ptr<const runtime::Dataset>(const v1::DatasetReference&)> dataset;
};

// If a kernel is not found, the result is not to be used.
absl::StatusOr<Likelihood> ReadLikelihood(const v1::Likelihood& message, const Finders& find);

}  // namespace gradwire::fit

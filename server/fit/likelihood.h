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
  bool is_random() const { return is_simulation && !exact; }
  // A row of the upload, as a message names it.
  std::string NameRow(uint64_t row) const;

  std::vector<Shard> shards;
  bool weighted, counts;
  uint64_t origin;
  double origin_size;
  std::optional<bool> said_exact;
  bool is_data = false;        // Of some part, or of a likelihood that is written as an integral.
  bool is_simulation = false;  // Of some part, or integrated over and not data.

  // What an inspection finds of a simulation.
  bool exact = false;
  bool overlaps = false;  // It is random, and shares events with another.
  uint64_t rows = 0;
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
  bool made = false;            // As in a Sum.
};

// A column of counts that pseudo-data draw anew.
struct Recount {
  uint32_t dataset;
  std::string column;
  Binding mean;
};

struct Integral {
  Binding binding;
  uint32_t dataset;
};

struct Observable {
  std::string column;
  std::vector<Range> ranges;  // At least one. They are finite and rising, and do not overlap.
};

struct Part {
  bool is_least_squares() const { return form == v1::PART_FORM_LEAST_SQUARES; }
  const Binding& simulation_binding() const { return over_simulation ? *over_simulation : binding; }

  v1::PartForm form;
  Binding binding;
  std::optional<uint32_t> data, simulation;
  double scale;
  // Only a wide likelihood has these. Its two kernels take the same arguments.
  bool gives_logarithm = false;
  std::optional<Binding> over_simulation;
  std::optional<uint32_t> yield_of;  // For a yield, the data that it predicts.
  uint32_t density = 0;              // And the part that has those.
  std::vector<Observable> observables;
};

// Immutable once it has been inspected. It keeps its kernels and datasets alive.
struct Likelihood {
  size_t free_count() const { return free.size(); }
  // Of the variables that have derivatives.
  size_t varying_count() const { return free.size() + integrals.size(); }
  const Parameter& Free(size_t position) const { return parameters[free[position]]; }
  // Whether the part's data have weights that are not marked as counts.
  bool HasEventWeights(const Part& part) const;
  // Whether the errors take the scatter of the part's gradient from its events' scores.
  bool TakesSandwich(const Part& part) const;
  bool TakesSandwich(uint32_t data) const;
  bool has_noise() const;
  uint32_t VariableOf(const Binding& binding, const ir::Parameter& parameter) const;
  // For each variable that has derivatives, whether the kernel reads it, however indirectly.
  std::vector<bool> VariablesOf(const Binding& binding) const;
  // The datasets of the part's own simulation and of the integrals that it reads, but no data.
  std::vector<uint32_t> SimulationsOf(const Part& part) const;
  // The sums for one value: one for each formula, and for each shard that is summed over.
  uint64_t TermCount() const;

  std::vector<Parameter> parameters;
  std::vector<uint32_t> free;  // Positions in `parameters`.
  Vector fixed_values;
  std::vector<Dataset> datasets;
  std::vector<Recount> recounts;
  std::vector<Integral> integrals;
  std::vector<Part> parts;
  v1::ErrorMethod errors = v1::ERROR_METHOD_UNSPECIFIED;
  bool sandwich = false;  // Whether any part takes it.
  bool has_data = false;  // Whether any dataset is data.

  // What an inspection finds.
  absl::Status refusal;           // Why no fit of it could have the right errors.
  std::string beyond_simulation;  // Where the data leave the simulation, if they do.
};

// Each gives something empty for what the server does not hold, and reports that by its own means.
struct Finders {
  absl::FunctionRef<runtime::KnownKernel(const std::string& id)> kernel;
  absl::FunctionRef<std::shared_ptr<const runtime::Dataset>(const v1::DatasetReference&)> dataset;
};

// If a kernel is not found, the result is not to be used.
absl::StatusOr<Likelihood> ReadLikelihood(const v1::Likelihood& message, const Finders& find);

}  // namespace gradwire::fit

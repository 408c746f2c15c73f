// Events that the server makes up itself, and a kernel's values at them.

#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/fit/likelihood.h"
#include "server/fit/sums.h"

namespace gradwire::fit {

// Values of some observables, each with a row of a dataset that supplies any other columns.
struct Places {
  size_t size() const { return values.empty() ? rows.size() : values[0].size(); }
  // Appends place `k` of `other`, which has the same observables.
  void Append(const Places& other, size_t k) {
    for (size_t axis = 0; axis < values.size(); ++axis)
      values[axis].push_back(other.values[axis][k]);
    if (!other.rows.empty()) rows.push_back(other.rows[k]);
  }

  std::vector<Vector> values;  // For each observable.
  std::vector<int64_t> rows;   // Empty if there is no such dataset.
};

// Where the columns of made-up events come from. It refers to both.
struct Space {
  // As in "x = 1.5, row 3 of dataset 0123456789ab".
  std::string Name(const Places& places, size_t k) const;

  // The events have the observables, and the source's other columns: all of them, or with `reader`
  // only those that it reads. They have weights unless `weights` is empty, and no id.
  absl::StatusOr<runtime::Dataset> Events(const Places& places, const ir::Kernel* reader,
                                          std::span<const double> weights,
                                          runtime::MemoryBudget::Share& budget) const;

  std::span<const Observable> observables;
  const runtime::Dataset* source = nullptr;
};

// Gives the events these weights, which are charged to `budget`.
absl::Status SetWeights(runtime::Dataset& events, std::span<const double> weights,
                        runtime::MemoryBudget::Share& budget);

bool Reads(const ir::Kernel& kernel, const std::string& column);
// Whether the kernel reads a column that is none of the observables.
bool IsConditional(const ir::Kernel& kernel, std::span<const Observable> observables);

// A row for each of the outputs of the kernel of `at`, which must be real, at its first point.
absl::StatusOr<Matrix> ValuesOn(Sums& sums, const Sum& at, const runtime::Dataset& events);
absl::StatusOr<Matrix> ValuesAt(Sums& sums, const Sum& at, const Space& space,
                                const Places& places);

}  // namespace gradwire::fit

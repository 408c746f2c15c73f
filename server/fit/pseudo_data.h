// Toys and Asimov data: a likelihood as it would be, had the experiment seen something else.

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "server/fit/measurements.h"
#include "server/fit/sampler.h"

namespace gradwire::fit {

// It owns its events, and what the server has stored of them goes with it.
struct Experiment {
  Likelihood likelihood;
  Objective objective{&likelihood};
  uint64_t rows = 0;  // Of those events.
  // For Asimov data on a rough rule, what cancels the gradient that it leaves at the true point.
  Vector tilt, origin;
};

// The task's likelihood must be one of these.
absl::Status CheckPseudoData(std::span<const Likelihood> likelihoods, const v1::FitTask& task);

// A true point, with all that its experiments share. It refers to its likelihoods.
class Hypothesis {
 public:
  // The likelihoods must have been inspected, and `wanted` checked. `truth` is null if the events
  // come from `fitted` itself.
  static absl::StatusOr<Hypothesis> Of(Sums& sums, const Likelihood& fitted,
                                       const Likelihood* truth, const v1::PseudoData& wanted);

  // A toy's events, for each sample that a device has drawn.
  using Drawn = std::vector<std::optional<Places>>;

  // Draws many toys at once. They have the events that Run would draw itself.
  absl::StatusOr<std::vector<Drawn>> DrawOnDevice(Sums& sums,
                                                  std::span<const v1::Draw* const> draws) const;
  // About how many numbers that makes for a toy.
  double WordsOnDevice() const;

  // Null gives the Asimov data. `drawn` is empty, or what DrawOnDevice made of `draw`.
  absl::StatusOr<std::unique_ptr<Experiment>> Run(Sums& sums, const v1::Draw* draw,
                                                  const Drawn& drawn) const;

 private:
  Hypothesis() = default;

  absl::Status AddSamples(Sums& sums, const Likelihood& truth, std::span<const double> values);
  absl::Status AddMeasurements(Sums& sums, const Likelihood& fitted,
                               std::span<const double> values);
  absl::Status RedrawColumns(Sums& sums, RandomStream* random, Experiment& experiment) const;

  Likelihood blank_;  // The last of its datasets and fixed values are yet to be filled in.
  Vector true_point_;
  bool is_own_truth_ = true;
  std::vector<Sampler> samplers_;
  std::vector<Measurement> measurements_;
  std::vector<Vector> recount_means_;
};

// The events of one part, charged to the memory for datasets. Its arguments are as in Generate.
absl::StatusOr<runtime::Dataset> GenerateEvents(Sums& sums, const Likelihood& likelihood,
                                                std::span<const double> values, uint32_t part,
                                                bool normalised, const Wanted& wanted);

}  // namespace gradwire::fit

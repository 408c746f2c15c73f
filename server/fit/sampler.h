// Makes up the events of one sample of a likelihood, from its ranges or from its simulation.

#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "server/fit/envelope.h"
#include "server/fit/likelihood_sums.h"

namespace gradwire::fit {

struct Wanted {
  const v1::Draw* draw = nullptr;  // Null for the Asimov data.
  std::optional<uint64_t> count;   // In place of as many as the sample expects.
  bool distinct = false;           // As Generate says.
  bool all_columns = false;        // Of any source, and not only those that the model reads.
  const Places* drawn = nullptr;   // What Sampler::DrawOnDevice made of `draw`, if anything.
};

// The events of a dataset that this server holds whole, or a refusal.
absl::StatusOr<const runtime::Dataset*> Whole(const Dataset& dataset);

// Immutable. It refers to its likelihood.
class Sampler {
 public:
  // `integrals` has those of the likelihood at the true point. `normalised` says whether a density
  // that has no yield is known to integrate to 1.
  static absl::StatusOr<Sampler> Of(Sums& sums, const Likelihood& likelihood,
                                    const LikelihoodSums& integrals, uint32_t part,
                                    bool normalised);

  // They have weights only if those are counts. They have no id, and are charged to `budget`.
  absl::StatusOr<runtime::Dataset> Events(Sums& sums, const Wanted& wanted,
                                          runtime::MemoryBudget::Share& budget) const;

  // The places of each toy's events, as Envelope::DrawOnDevice gives them.
  absl::StatusOr<std::vector<std::optional<Places>>> DrawOnDevice(
      Sums& sums, std::span<const v1::Draw* const> draws) const;
  // About how many numbers that makes for a toy.
  double words_on_device() const { return envelope_ ? expected_ * space_.observables.size() : 0; }

  // Whether its Asimov data are on a rule of several axes, which is not accurate to many digits.
  bool has_rough_rule() const { return envelope_ && !envelope_->has_one_axis(); }

  // Fails if a toy would have more events than a random simulation is worth.
  absl::Status CheckSimulationSize() const;

 private:
  Sampler(const Part& part, uint32_t position) : part_(&part), position_(position) {}

  absl::Status ReadSimulation(Sums& sums, const Sum& density);
  absl::StatusOr<runtime::Dataset> AsCounts(double count, bool is_poisson, RandomStream* random,
                                            runtime::MemoryBudget::Share& budget) const;
  Places RowsWithReplacement(uint64_t count, RandomStream& random) const;
  absl::StatusOr<Places> DistinctRows(uint64_t count, RandomStream& random) const;

  const Part* part_;
  uint32_t position_;
  double expected_ = 0;  // Events.
  bool is_extended_ = false, is_binned_ = false;
  Space space_;
  std::optional<Envelope> envelope_;  // If it has observables, and expects any events.

  // With no observables, the events are rows of a simulation.
  const Dataset* simulation_ = nullptr;
  Vector shares_, starts_;  // Each row's chance, and that of all up to it and itself.
  std::shared_ptr<runtime::Reservation> memory_;
};

}  // namespace gradwire::fit

// Draws events from a density of observables, by accepting or rejecting candidates.
//
// The candidates come from a product of one histogram for each observable, whose bins crowd toward
// the places that cuts.h finds. A multiple of that product must be above the density everywhere. If
// a candidate shows that it is not, it is raised and the whole draw is made again.

#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "server/fit/draws.h"
#include "server/fit/places.h"

namespace gradwire::fit {

// The histogram of one observable.
class Proposal {
 public:
  struct Pick {
    double x;
    size_t bin;
  };

  // The bins are rising, and have positive widths. The masses may have any positive sum.
  Proposal(std::vector<Range> bins, const Vector& masses);

  // It rises with `uniform`, which is between 0 and 1.
  Pick At(double uniform) const;

  const std::vector<Range>& bins() const { return bins_; }
  double chance(size_t bin) const { return starts_[bin + 1] - starts_[bin]; }
  const Vector& starts() const { return starts_; }
  const std::vector<uint32_t>& guide() const { return guide_; }
  // One over its probability density.
  double sparseness(size_t bin) const { return sparseness_[bin]; }

 private:
  std::vector<Range> bins_;
  Vector starts_;  // The chance of all the bins before each, and then 1.
  Vector sparseness_;
  std::vector<uint32_t> guide_;  // Where to begin the search for a bin.
};

// Immutable, and it refers to what its density and its space do. The rows of a source count by
// their weights.
class Envelope {
 public:
  // `integral` is what the density's is known to be for each row of any source. An envelope that
  // finds less has missed a peak, and is refused.
  static absl::StatusOr<Envelope> Of(Sums& sums, Sum density, Space space,
                                     std::optional<double> integral);

  bool has_one_axis() const { return proposals_.size() == 1 && space_.source == nullptr; }

  absl::StatusOr<Places> Draw(Sums& sums, uint64_t count, const RandomStream& random) const;

  // What Draw gives for each count and stream, from the backend's device and all at once. Any that
  // the device does not make is absent, and is left for Draw.
  absl::StatusOr<std::vector<std::optional<Places>>> DrawOnDevice(
      Sums& sums, std::span<const std::pair<uint64_t, RandomStream>> wanted) const;

  // The nodes of a rule, with weights that are in proportion to the events expected there.
  absl::StatusOr<std::pair<Places, Vector>> Rule(Sums& sums) const;

 private:
  struct Candidates;

  Envelope(Sum density, Space space) : density_(std::move(density)), space_(space) {}

  size_t uniform_count() const { return proposals_.size() + (space_.source != nullptr ? 1 : 0); }

  // The density, or a refusal that names the first place at which it is negative or invalid.
  absl::StatusOr<Vector> DensityAt(Sums& sums, const Places& places) const;
  // `next` gives uniform_count() numbers for each.
  template <typename Next>
  absl::StatusOr<Candidates> Propose(Sums& sums, size_t count, Next next) const;

  // Each returns the integral that it found, or somewhat more if that is uncertain.
  absl::StatusOr<double> FitOneAxis(Sums& sums, size_t probes_a_bin);
  absl::StatusOr<double> FitAllAxes(Sums& sums);

  // Fills `accepted`, or else returns the higher envelope that a candidate called for.
  absl::StatusOr<std::optional<Envelope>> Attempt(Sums& sums, uint64_t count, RandomStream random,
                                                  Places& accepted) const;
  Envelope Raised(size_t bin, double ratio) const;

  Sum density_;
  Space space_;
  std::vector<Proposal> proposals_;
  double height_ = 0;    // The most that the density is over the proposals' product.
  double integral_ = 0;  // Roughly.
};

}  // namespace gradwire::fit

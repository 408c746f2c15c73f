#include "server/fit/envelope.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "gradwire/status_macros.h"
#include "server/backends/rejection.h"
#include "server/fit/cuts.h"

namespace gradwire::fit {
namespace {

// A ladder is a run of bins that get narrower by one ratio toward a cut.
struct Binning {
  size_t even_bins, most_ladders;
  double ratio;
};
constexpr Binning kOfOneAxis{512, 32, 1.2}, kOfManyAxes{64, 8, 2};
constexpr double kNarrowest = 1e-13;  // Of the largest number in the range.

constexpr size_t kProbesABin = 32, kMoreProbesABin = 1024;
constexpr size_t kBatch = backends::Draws::kBatch;  // Of candidates.
constexpr int kRounds = 5, kBatchesARound = 4;
// What is added to the most that the probes saw, and to a ratio that proved too high.
constexpr double kMarginOfOneAxis = 1.02, kMargin = 1.3;
// The chance that is spread over the whole range, wherever the probes found the density to be.
constexpr double kFloorOfOneAxis = 1e-3, kFloor = 0.03;

constexpr double kMissed = 2e-3;  // Of the integral, beside five of its errors.
constexpr double kLeastAccepted = 1e-5;
constexpr double kRounding = 1e-10;  // Of the greatest density.
constexpr int kMostRaises = 200;

std::vector<Range> BinsOf(const Observable& x, const Vector& cuts, Binning binning) {
  const Range whole{x.ranges.front().low, x.ranges.back().high};
  const double narrowest = kNarrowest * std::max(std::abs(whole.low), std::abs(whole.high));
  Vector edges = cuts, ladders = {whole.low, whole.high};
  for (const double cut : cuts) {
    const auto is_near = [&](double other) { return std::abs(other - cut) <= narrowest; };
    if (ladders.size() < binning.most_ladders && std::ranges::none_of(ladders, is_near)) {
      ladders.push_back(cut);
    }
  }
  const double even = whole.width() / binning.even_bins, widest = even / (binning.ratio - 1);
  for (const double cut : ladders) {
    for (int rung = 0; widest * std::pow(binning.ratio, -rung) > narrowest && rung < 400; ++rung) {
      const double distance = widest * std::pow(binning.ratio, -rung);
      edges.insert(edges.end(), {cut - distance, cut + distance});
    }
  }
  for (size_t k = 1; k < binning.even_bins; ++k) edges.push_back(whole.low + even * k);
  std::ranges::sort(edges);

  std::vector<Range> bins;
  for (const Range range : x.ranges) {
    double low = range.low;
    for (auto edge = std::ranges::upper_bound(edges, low);
         edge != edges.end() && *edge < range.high - narrowest; ++edge) {
      if (*edge - low > narrowest / 8) bins.push_back({std::exchange(low, *edge), *edge});
    }
    bins.push_back({low, range.high});
  }
  return bins;
}

double Total(const Vector& numbers) { return std::accumulate(numbers.begin(), numbers.end(), 0.0); }

Vector WidthsOf(const std::vector<Range>& bins) {
  Vector widths(bins.size());
  std::ranges::transform(bins, widths.begin(), &Range::width);
  return widths;
}

// With the part `by_width` spread evenly over the range, and `by_bin` evenly among the bins.
Proposal Blended(const std::vector<Range>& bins, Vector masses, double by_width, double by_bin) {
  const Vector widths = WidthsOf(bins);
  const double total = Total(masses), length = Total(widths);
  for (size_t k = 0; k < bins.size(); ++k) {
    masses[k] =
        (total > 0 ? masses[k] / total : 0) + by_width * widths[k] / length + by_bin / bins.size();
  }
  return {bins, masses};
}

// Each bin's mass at the greatest height among itself and its neighbours, which covers a slope.
Vector Covering(const std::vector<Range>& bins, const Vector& masses) {
  Vector covering(masses);
  for (size_t k = 1; k < bins.size(); ++k) {
    const double ratio = bins[k].width() / bins[k - 1].width();
    covering[k] = std::max(covering[k], masses[k - 1] * ratio);
    covering[k - 1] = std::max(covering[k - 1], masses[k] / ratio);
  }
  return covering;
}

}  // namespace

Proposal::Proposal(std::vector<Range> bins, const Vector& masses)
    : bins_(std::move(bins)), starts_{0} {
  // A smaller chance would be lost in the running sum.
  const double least = 1e-14 * Total(masses);
  for (const double mass : masses) starts_.push_back(starts_.back() + std::max(mass, least));
  const double total = starts_.back();
  for (double& start : starts_) start /= total;
  for (size_t k = 0; k < bins_.size(); ++k) sparseness_.push_back(bins_[k].width() / chance(k));
  guide_.resize(std::bit_ceil(4 * bins_.size()));
  for (uint32_t k = 0, bin = 0; k < guide_.size(); ++k) {
    while (starts_[bin + 1] <= 1.0 * k / guide_.size()) ++bin;
    guide_[k] = bin;
  }
}

Proposal::Pick Proposal::At(double uniform) const {
  size_t bin = guide_[static_cast<int64_t>(uniform * static_cast<int64_t>(guide_.size()))];
  while (starts_[bin + 1] <= uniform) ++bin;
  const double x = bins_[bin].low + (uniform - starts_[bin]) * sparseness_[bin];
  return {std::min(x, bins_[bin].high), bin};
}

struct Envelope::Candidates {
  Places places;
  std::vector<std::vector<uint32_t>> bins;  // For each axis.
  Vector ratios;                            // Of the density to the proposals' product.
};

absl::StatusOr<Vector> Envelope::DensityAt(Sums& sums, const Places& places) const {
  GW_ASSIGN_OR_RETURN(Matrix found, ValuesAt(sums, density_, space_, places));
  Vector values = std::move(found.entries);
  if (space_.source != nullptr && space_.source->weights) {
    for (size_t k = 0; k < values.size(); ++k) {
      const double weight = space_.source->weights->data()[places.rows[k]];
      values[k] = weight == 0 ? 0 : weight * values[k];
    }
  }
  const auto is_sound = [](double value) { return value >= 0 && value < kInfinity; };
  if (std::ranges::all_of(values, is_sound)) return values;
  double greatest = 0;
  for (const double value : values)
    greatest = is_sound(value) ? std::max(greatest, value) : greatest;
  for (size_t k = 0; k < values.size(); ++k) {
    if (values[k] < 0 && values[k] >= -kRounding * greatest) values[k] = 0;
    if (is_sound(values[k])) continue;
    return absl::InvalidArgumentError(absl::StrCat("no events can be drawn, since the density is ",
                                                   values[k], " at ", space_.Name(places, k)));
  }
  return values;
}

template <typename Next>
absl::StatusOr<Envelope::Candidates> Envelope::Propose(Sums& sums, size_t count, Next next) const {
  Candidates made{{std::vector(proposals_.size(), Vector(count))},
                  std::vector(proposals_.size(), std::vector<uint32_t>(count)),
                  Vector(count, 1)};
  for (size_t k = 0; k < count; ++k) {
    for (size_t axis = 0; axis < proposals_.size(); ++axis) {
      const auto [x, bin] = proposals_[axis].At(next());
      made.places.values[axis][k] = x;
      made.bins[axis][k] = bin;
      made.ratios[k] *= proposals_[axis].sparseness(bin);
    }
    if (space_.source != nullptr) {
      const int64_t rows = space_.source->row_count;
      made.places.rows.push_back(std::min(static_cast<int64_t>(next() * rows), rows - 1));
    }
  }
  GW_ASSIGN_OR_RETURN(const Vector values, DensityAt(sums, made.places));
  for (size_t k = 0; k < count; ++k) made.ratios[k] *= values[k];
  return made;
}

absl::StatusOr<double> Envelope::FitOneAxis(Sums& sums, size_t probes_a_bin) {
  const std::vector<Range> bins = proposals_[0].bins();
  Vector masses(bins.size());
  integral_ = 0;
  for (size_t first = 0; first < bins.size(); first += kBatch / probes_a_bin) {
    const size_t end = std::min(first + kBatch / probes_a_bin, bins.size());
    Places probes{std::vector<Vector>(1)};
    for (size_t k = first * probes_a_bin; k < end * probes_a_bin; ++k) {
      const Range bin = bins[k / probes_a_bin];
      probes.values[0].push_back(bin.low + bin.width() * (k % probes_a_bin + 0.5) / probes_a_bin);
    }
    GW_ASSIGN_OR_RETURN(const Vector values, DensityAt(sums, probes));
    for (size_t k = first; k < end; ++k) {
      const auto own = std::span(values).subspan((k - first) * probes_a_bin, probes_a_bin);
      // A slope goes on rising from the outermost probe to the edge.
      const double edge = std::max(2 * own.front() - own[1], 2 * own.back() - own[own.size() - 2]);
      masses[k] = kMarginOfOneAxis * std::max(std::ranges::max(own), edge) * bins[k].width();
      integral_ += std::accumulate(own.begin(), own.end(), 0.0) / probes_a_bin * bins[k].width();
    }
  }
  height_ = Total(masses) * (1 + kFloorOfOneAxis);
  proposals_[0] = Blended(bins, std::move(masses), kFloorOfOneAxis, 0);
  return integral_;
}

// Each round gives every bin a chance in proportion to the root mean square of what it saw, as
// VEGAS does. The last only measures the height.
absl::StatusOr<double> Envelope::FitAllAxes(Sums& sums) {
  constexpr double kProbes = kBatch * kBatchesARound, kErrors = 5;
  RandomStream random(v1::Draw(), ~uint32_t{0});
  for (int round = 1;; ++round) {
    std::vector<Vector> squares;
    squares.reserve(proposals_.size());
    for (const Proposal& proposal : proposals_) squares.emplace_back(proposal.bins().size());
    double unit = 0, sum = 0;  // The squares are in this unit, so that they stay in range.
    height_ = 0;
    for (int batch = 0; batch < kBatchesARound; ++batch) {
      GW_ASSIGN_OR_RETURN(const Candidates probes,
                          Propose(sums, kBatch, [&] { return random.Uniform(); }));
      height_ = std::max(height_, kMargin * std::ranges::max(probes.ratios));
      if (unit == 0) unit = height_;
      sum += Total(probes.ratios);
      for (size_t axis = 0; axis < squares.size() && unit > 0; ++axis) {
        for (size_t k = 0; k < kBatch; ++k) {
          const double ratio = std::min(probes.ratios[k] / unit, 1e100);
          squares[axis][probes.bins[axis][k]] += ratio * ratio;
        }
      }
    }
    integral_ = sum / kProbes;
    if (round == kRounds || !(height_ < kInfinity)) {
      return integral_ + kErrors * unit * std::sqrt(Total(squares[0])) / kProbes;
    }
    for (size_t axis = 0; axis < squares.size() && unit > 0; ++axis) {
      if (!Reads(*density_.kernel->kernel, space_.observables[axis].column)) continue;
      Proposal& proposal = proposals_[axis];
      Vector& masses = squares[axis];
      for (size_t k = 0; k < masses.size(); ++k)
        masses[k] = std::sqrt(masses[k] * proposal.chance(k));
      proposal = Blended(proposal.bins(), Covering(proposal.bins(), masses), kFloor, kFloor);
    }
  }
}

absl::StatusOr<Envelope> Envelope::Of(Sums& sums, Sum density, Space space,
                                      std::optional<double> integral) {
  GW_ASSIGN_OR_RETURN(const std::vector<Vector> cuts, FindCuts(sums, density, space));
  Envelope envelope(std::move(density), space);
  const bool one_axis = cuts.size() == 1 && space.source == nullptr;
  for (size_t axis = 0; axis < cuts.size(); ++axis) {
    const Observable& x = space.observables[axis];
    const bool is_read = Reads(*envelope.density_.kernel->kernel, x.column);
    const std::vector<Range> bins =
        is_read ? BinsOf(x, cuts[axis], one_axis ? kOfOneAxis : kOfManyAxes) : x.ranges;
    envelope.proposals_.push_back(Blended(bins, WidthsOf(bins), 0, is_read ? 1 : 0));
  }
  const double mean_weight =
      space.source == nullptr ? 1 : space.source->weight_sum / space.source->row_count;
  const double least = integral.value_or(0) * mean_weight * (1 - kMissed);
  GW_ASSIGN_OR_RETURN(
      double found, one_axis ? envelope.FitOneAxis(sums, kProbesABin) : envelope.FitAllAxes(sums));
  if (one_axis && found < least) {
    GW_ASSIGN_OR_RETURN(found, envelope.FitOneAxis(sums, kMoreProbesABin));
  }
  if (found < least) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "no events can be drawn, since the density has a peak that is too narrow to be found: only "
        "%.3g%% of its integral was seen",
        100 * envelope.integral_ / least));
  }
  if (!(envelope.integral_ > 0 && envelope.height_ < kInfinity)) {
    return absl::InvalidArgumentError(
        "no events can be drawn, since the density's integral is 0 or overflows");
  }
  return envelope;
}

Envelope Envelope::Raised(size_t bin, double ratio) const {
  Envelope raised = *this;
  raised.height_ = kMargin * ratio;
  if (!has_one_axis()) return raised;
  const Proposal& proposal = proposals_[0];
  Vector masses(proposal.bins().size());
  for (size_t k = 0; k < masses.size(); ++k) {
    masses[k] = proposal.chance(k) * (k == bin ? raised.height_ : height_);
  }
  raised.height_ = Total(masses);
  raised.proposals_[0] = Proposal(proposal.bins(), masses);
  return raised;
}

// backends/cuda/rejection.cuh does the same, and the two must agree to the bit.
absl::StatusOr<std::optional<Envelope>> Envelope::Attempt(Sums& sums, uint64_t count,
                                                          RandomStream random,
                                                          Places& accepted) const {
  if (!(integral_ > kLeastAccepted * height_)) {
    return absl::InvalidArgumentError(
        "no events can be drawn, since under one candidate in 100,000 would be accepted: the "
        "density has a narrow peak whose place depends on another column");
  }
  accepted = {std::vector<Vector>(proposals_.size())};
  for (Vector& values : accepted.values) values.reserve(count);
  Vector thresholds;
  while (accepted.size() < count) {
    const auto left = static_cast<double>(count - accepted.size());
    const double enough = (left + 2 * std::sqrt(left)) * height_ / integral_ + 8;
    // Each candidate takes the same numbers from the stream, whatever the size of its batch.
    thresholds.clear();
    size_t turn = 0;
    const auto next = [&] {
      if (turn == 0) {
        thresholds.push_back(random.Uniform() * height_);
        turn = uniform_count();
      }
      --turn;
      return random.Uniform();
    };
    GW_ASSIGN_OR_RETURN(const Candidates batch,
                        Propose(sums, static_cast<size_t>(std::min(enough, 1.0 * kBatch)), next));
    for (size_t k = 0; k < thresholds.size() && accepted.size() < count; ++k) {
      if (batch.ratios[k] > height_) return Raised(batch.bins[0][k], batch.ratios[k]);
      if (batch.ratios[k] > thresholds[k]) accepted.Append(batch.places, k);
    }
  }
  return std::nullopt;
}

absl::StatusOr<Places> Envelope::Draw(Sums& sums, uint64_t count,
                                      const RandomStream& random) const {
  Places accepted;
  std::optional<Envelope> raised;
  for (int raises = 0; raises < kMostRaises; ++raises) {
    GW_ASSIGN_OR_RETURN(raised, (raised ? *raised : *this).Attempt(sums, count, random, accepted));
    if (!raised) return accepted;
  }
  return absl::InvalidArgumentError(
      "no events can be drawn, since the density is ever higher than it was found to be");
}

absl::StatusOr<std::vector<std::optional<Places>>> Envelope::DrawOnDevice(
    Sums& sums, std::span<const std::pair<uint64_t, RandomStream>> wanted) const {
  std::vector<std::optional<Places>> drawn(wanted.size());
  if (space_.source != nullptr || !(integral_ > kLeastAccepted * height_)) return drawn;
  backends::Draws draws{.height = height_, .integral = integral_};
  for (const ir::Input& input : density_.kernel->kernel->inputs()) {
    if (!input.kind.is_real()) return drawn;
    draws.inputs.push_back(std::ranges::find(space_.observables, input.name, &Observable::column) -
                           space_.observables.begin());
  }
  for (const Proposal& proposal : proposals_) {
    backends::Draws::Axis axis{.starts = proposal.starts(), .guide = proposal.guide()};
    for (size_t k = 0; k < proposal.bins().size(); ++k) {
      axis.lows.push_back(proposal.bins()[k].low);
      axis.highs.push_back(proposal.bins()[k].high);
      axis.sparseness.push_back(proposal.sparseness(k));
    }
    draws.axes.push_back(std::move(axis));
  }
  for (const auto& [count, random] : wanted) draws.samples.push_back({count, random.state()});

  GW_ASSIGN_OR_RETURN(const auto prepared,
                      sums.runtime().kernels.Prepare(sums.caller(), *density_.kernel, {}));
  GW_RETURN_IF_ERROR(prepared.program->Draw(draws, {density_.points[0], density_.fixed},
                                            sums.caller().cancellation));
  for (size_t k = 0; k < drawn.size(); ++k) {
    if (auto& values = draws.samples[k].values) {
      drawn[k] = Places{*std::move(values)};
      sums.caller().CountEvents(wanted[k].first);
    }
  }
  return drawn;
}

absl::StatusOr<std::pair<Places, Vector>> Envelope::Rule(Sums& sums) const {
  if (has_one_axis()) {
    constexpr std::pair<double, double> kGauss[] = {
        {0.1127016653792583, 5.0 / 18}, {0.5, 8.0 / 18}, {0.8872983346207417, 5.0 / 18}};
    Places nodes{std::vector<Vector>(1)};
    Vector weights;
    for (const Range bin : proposals_[0].bins()) {
      for (const auto& [offset, weight] : kGauss) {
        nodes.values[0].push_back(bin.low + offset * bin.width());
        weights.push_back(weight * bin.width());
      }
    }
    GW_ASSIGN_OR_RETURN(const Vector values, DensityAt(sums, nodes));
    for (size_t k = 0; k < weights.size(); ++k) weights[k] *= values[k];
    return std::pair(std::move(nodes), std::move(weights));
  }
  // Roberts' sequence, in which each axis steps by a power of the root of x^(n + 1) = x + 1.
  constexpr size_t kNodes = 1 << 17;
  const size_t axes = uniform_count();
  double root = 2;
  for (int count = 0; count < 60; ++count) root = std::pow(1 + root, 1.0 / (axes + 1));
  Vector steps(axes), uniforms(axes, 0.5);
  for (size_t k = 0; k < axes; ++k) steps[k] = std::pow(root, -1.0 - k);
  size_t turn = 0;
  const auto next = [&] {
    const size_t k = turn++ % axes;
    return uniforms[k] = std::fmod(uniforms[k] + steps[k], 1);
  };
  runtime::Reservation memory(sums.memory());
  GW_RETURN_IF_ERROR(memory.Resize(kNodes, 2 * axes));
  GW_ASSIGN_OR_RETURN(Candidates nodes, Propose(sums, kNodes, next));
  return std::pair(std::move(nodes.places), std::move(nodes.ratios));
}

}  // namespace gradwire::fit

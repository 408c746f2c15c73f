// The Python client takes the same steps, and so gets the same toys.

#include "gradwire/limits.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <numbers>
#include <numeric>
#include <random>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/tester.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

using internal::Tester;
using Numbers = Tester::Numbers;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// With so much background, a counting experiment's asymptotic limit is within about 5%.
constexpr double kEnoughEvents = 25;
constexpr uint32_t kToys = 5000, kMostDefaultToys = 200'000;  // At each value of a limit.
constexpr std::array<uint32_t, 3> kToysOfASignificance = {10'000, 100'000, 1'000'000};
// The toys in a tail: that are aimed for, that a result needs, and that an expected limit needs.
constexpr double kAimedTail = 100, kLeastTail = 20, kLeastExpectedTail = 5;
constexpr double kMostFailed = 0.02;
constexpr double kTie = 1e-4;  // Statistics that differ by less are equal, as of equal counts.
constexpr int kGrid = 14, kMostRounds = 24, kMostToyRounds = 4;
constexpr double kNarrow = 0.025;  // Of a limit: a bracket across which a straight line will do.

// The first is of the data, and the others are expected at -2 to 2 sigma.
constexpr size_t kCurves = 6;
using Cls = std::array<double, kCurves>;
using Curves = std::function<absl::StatusOr<std::vector<Cls>>(const Numbers& values)>;

double SigmasOf(size_t curve) { return static_cast<double>(curve) - 3; }

// The chance that a standard normal variable is above z.
double Tail(double z) { return std::erfc(z / std::numbers::sqrt2) / 2; }

// Its inverse, or 0 for a chance of over a half.
double Deviations(double chance) {
  double low = 0, high = 40;
  for (int count = 0; count < 60; ++count) {
    const double middle = std::midpoint(low, high);
    (Tail(middle) > chance ? low : high) = middle;
  }
  return low;
}

double AsymptoticCls(double q, double of_asimov) {
  const double root = std::sqrt(of_asimov);
  if (std::isinf(q) || std::isinf(root) || root == 0) return root == 0 ? 1 : 0;
  const double with_signal = q <= of_asimov ? std::sqrt(q) : (q + of_asimov) / (2 * root);
  const double without = with_signal - root;
  if (without > 20) return without / with_signal * std::exp(-q / 2);  // The tails would underflow.
  return Tail(with_signal) / Tail(without);
}

absl::StatusOr<std::vector<Cls>> AsymptoticCurves(Tester& tester, const Numbers& values) {
  GW_ASSIGN_OR_RETURN(const Numbers observed, tester.Observed(values));
  GW_ASSIGN_OR_RETURN(const auto asimov, tester.Asimov(values));
  std::vector<Cls> all(values.size());
  for (size_t k = 0; k < values.size(); ++k) {
    const double q = tester.scale() * asimov.first[k];
    all[k][0] = AsymptoticCls(tester.scale() * observed[k], q);
    for (size_t curve = 1; curve < kCurves; ++curve) {
      all[k][curve] = Tail(std::sqrt(q) - SigmasOf(curve)) / Tail(-SigmasOf(curve));
    }
  }
  return all;
}

// The statistics of the toys whose fits converged, rising.
absl::StatusOr<Numbers> Ordered(Numbers statistics, uint64_t& failed) {
  const size_t size = statistics.size();
  const size_t lost = std::erase_if(statistics, [](double q) { return std::isnan(q); });
  if (lost > kMostFailed * size) {
    return absl::InvalidArgumentError(
        absl::StrCat("the fits of ", lost, " of ", size,
                     " toys did not converge; bound or fix the parameters that so few events "
                     "cannot determine"));
  }
  failed += lost;
  std::ranges::sort(statistics);
  return statistics;
}

double ShareAbove(const Numbers& ordered, double least) {
  const auto count = ordered.end() - std::ranges::lower_bound(ordered, least - kTie);
  return static_cast<double>(count) / ordered.size();
}

// `background_shares` gets CLb of the data at each value.
absl::StatusOr<std::vector<Cls>> ToyCurves(Tester& tester, internal::Fitter& fitter, Limit& limit,
                                           std::map<double, double>& background_shares,
                                           const Numbers& values) {
  GW_ASSIGN_OR_RETURN(const Numbers observed, tester.Observed(values));
  GW_ASSIGN_OR_RETURN(const auto without,
                      tester.Toys(fitter, tester.null(), values, 0, limit.toys, limit.seed));
  std::vector<Cls> all(values.size());
  for (size_t k = 0; k < values.size(); ++k) {
    GW_ASSIGN_OR_RETURN(const auto with_signal,
                        tester.Toys(fitter, values[k], {values[k]}, 0, limit.toys, limit.seed));
    GW_ASSIGN_OR_RETURN(const Numbers signal, Ordered(with_signal[0], limit.failed));
    GW_ASSIGN_OR_RETURN(const Numbers background, Ordered(without[k], limit.failed));
    background_shares[values[k]] = ShareAbove(background, observed[k]);
    for (size_t curve = 0; curve < kCurves; ++curve) {
      const auto place = static_cast<size_t>(Tail(SigmasOf(curve)) * background.size());
      const double q = curve == 0 ? observed[k] : background[place];
      // An empty tail is taken to hold a third of a toy.
      const double above = std::max(ShareAbove(signal, q), 0.3 / limit.toys);
      // If no toy reaches q, the scan ends here, and the limit asks for more toys.
      const double share = ShareAbove(background, q);
      all[k][curve] = share > 0 ? std::min(above / share, 1.0) : 0;
    }
  }
  return all;
}

// CLs at ever more values, until each of its curves is seen to fall below `size`.
class Scan {
 public:
  Scan(const Tester& tester, double size, Curves curves)
      : null_(tester.null()), highest_(tester.highest()), size_(size), curves_(std::move(curves)) {
    found_[null_].fill(1);
  }

  double last() const { return found_.rbegin()->first; }

  // Begins at these distances from the null value, and goes further while it must.
  absl::Status Cover(Numbers distances, int rounds) {
    for (int round = 0; round < rounds; ++round) {
      for (double& distance : distances) distance += null_;
      GW_ASSIGN_OR_RETURN(const bool added, Add(distances));
      // The highest expected limit covers the others.
      if (!added || (Bracket(0) && Bracket(kCurves - 1))) break;
      const double reach = last() - null_;
      distances = {1.4 * reach, 2 * reach, 3 * reach};
    }
    return absl::OkStatus();
  }

  absl::Status Narrow() {
    for (int round = 0; round < kMostRounds; ++round) {
      Numbers wanted;
      for (size_t curve = 0; curve < kCurves; ++curve) {
        const double limit = LimitOf(curve), width = kNarrow * (limit - null_);
        const auto [low, high] = Bracket(curve).value_or(std::pair(0.0, 0.0));
        if (!(high - low > width)) continue;
        wanted.insert(wanted.end(), {(low + high) / 2, limit - 0.4 * width, limit + 0.4 * width});
      }
      GW_ASSIGN_OR_RETURN(const bool added, Add(wanted));
      if (!added) break;
    }
    return absl::OkStatus();
  }

  double LimitOf(size_t curve) const {
    const auto bracket = Bracket(curve);
    if (!bracket) return kInfinity;
    const auto [low, high] = *bracket;
    const double above = LogRatio(low, curve), below = LogRatio(high, curve);
    return low + (high - low) * above / (above - below);
  }

  // Of the observed CLs, near its limit. It is 0 if there is none.
  double DistanceForOneEFold() const {
    const auto bracket = Bracket(0);
    if (!bracket) return 0;
    const auto [low, high] = *bracket;
    return (high - low) / (LogRatio(low, 0) - LogRatio(high, 0));
  }

  // The first value that is excluded, and the one before it.
  std::optional<std::pair<double, double>> Bracket(size_t curve) const {
    double low = null_;
    for (const auto& [value, cls] : found_) {
      if (cls[curve] < size_) return std::pair(low, value);
      low = value;
    }
    return std::nullopt;
  }

  void Report(Limit& limit) const {
    limit.observed = LimitOf(0);
    for (size_t curve = 1; curve < kCurves; ++curve) limit.expected[curve - 1] = LimitOf(curve);
    limit.scan.clear();
    for (const auto& [value, cls] : found_) limit.scan.push_back({value, cls});
  }

 private:
  double LogRatio(double value, size_t curve) const {
    return std::log(std::max(found_.at(value)[curve], 1e-300) / size_);
  }

  absl::StatusOr<bool> Add(const Numbers& values) {
    std::set<double> distinct;
    for (const double value : values) distinct.insert(std::min(value, highest_));
    std::erase_if(distinct, [&](double value) { return found_.contains(value); });
    if (distinct.empty()) return false;
    const Numbers added(distinct.begin(), distinct.end());
    GW_ASSIGN_OR_RETURN(const std::vector<Cls> curves, curves_(added));
    for (size_t k = 0; k < added.size(); ++k) found_[added[k]] = curves[k];
    return true;
  }

  const double null_, highest_, size_;
  const Curves curves_;
  std::map<double, Cls> found_;
};

absl::StatusOr<bool> NeedsToys(Tester& tester, const TestOptions& options) {
  if (options.method == TestMethod::kAsymptotic && options.toys > 0) {
    return absl::InvalidArgumentError("the asymptotic formulae take no toys");
  }
  if (options.method != TestMethod::kByEvents || options.toys > 0) {
    return options.method != TestMethod::kAsymptotic;
  }
  GW_ASSIGN_OR_RETURN(const auto asimov, tester.Asimov({}));
  return asimov.second < kEnoughEvents;
}

uint64_t SeedOf(const TestOptions& options) {
  return options.seed ? *options.seed : std::random_device()();
}

// `rough` is the scan by the formulae.
absl::StatusOr<Limit> LimitFromToys(Tester& tester, const Scan& rough, double size,
                                    const TestOptions& options) {
  double low = kInfinity, high = 0;
  for (size_t curve = 0; curve < kCurves; ++curve) {
    const double distance = std::min(rough.LimitOf(curve), rough.last()) - tester.null();
    low = std::min(low, 0.6 * distance);
    high = std::max(high, 1.4 * distance);
  }
  Numbers distances(kGrid);
  for (int k = 0; k < kGrid; ++k) distances[k] = low * std::pow(high / low, k / (kGrid - 1.0));
  internal::Fitter fitter = tester.NewFitter(options.on_progress);
  Limit limit{.method = TestMethod::kToys,
              .toys = options.toys > 0 ? options.toys : kToys,
              .seed = SeedOf(options)};
  while (true) {
    std::map<double, double> shares;
    limit.failed = 0;
    Scan scan(tester, size, [&](const Numbers& values) {
      return ToyCurves(tester, fitter, limit, shares, values);
    });
    GW_RETURN_IF_ERROR(scan.Cover(distances, kMostToyRounds));
    scan.Report(limit);
    const auto bracket = scan.Bracket(0);
    const double tail = size * shares.at(bracket ? bracket->second : scan.last()) * limit.toys;
    if (tail >= kLeastTail) {
      limit.error = scan.DistanceForOneEFold() / std::sqrt(tail);
      break;
    }
    const double wanted = std::ceil(2 * kLeastTail * limit.toys / std::max(tail, size));
    if (options.toys > 0 || wanted > kMostDefaultToys) {
      return absl::InvalidArgumentError(
          absl::StrCat(limit.toys,
                       " toys are too few for this limit, since so few of them have as little "
                       "signal as the data; it needs about ",
                       wanted));
    }
    limit.toys = static_cast<uint32_t>(wanted);
  }
  for (size_t curve = 1; curve < kCurves; ++curve) {
    if (size * Tail(-SigmasOf(curve)) * limit.toys >= kLeastExpectedTail) continue;
    limit.expected[curve - 1] = std::numeric_limits<double>::quiet_NaN();
  }
  return limit;
}

}  // namespace

absl::StatusOr<double> Significance(const FitResult& result, const std::string& name,
                                    const TestOptions& options) {
  GW_ASSIGN_OR_RETURN(Tester tester, Tester::Of(result, name, options.null));
  if (tester.best() >= tester.highest()) {
    return absl::InvalidArgumentError(
        "the parameter is at its upper bound, which would understate the significance; raise that");
  }
  const Numbers null = {tester.null()};
  GW_ASSIGN_OR_RETURN(const Numbers statistics, tester.Observed(null));
  const double observed = statistics[0];
  GW_ASSIGN_OR_RETURN(const bool by_toys, NeedsToys(tester, options));
  if (observed < kTie || std::isinf(observed) || !by_toys)
    return std::sqrt(tester.scale() * observed);

  internal::Fitter fitter = tester.NewFitter(options.on_progress);
  const uint64_t seed = SeedOf(options);
  const bool hopeless = Tail(std::sqrt(observed) - 1) * kToysOfASignificance.back() < kLeastTail;
  Numbers found;
  double share = 0;
  for (const uint32_t usual : kToysOfASignificance) {
    const uint32_t count = options.toys > 0 ? options.toys : usual;
    GW_ASSIGN_OR_RETURN(const auto more,
                        tester.Toys(fitter, null[0], null, found.size(), count, seed));
    found.insert(found.end(), more[0].begin(), more[0].end());
    uint64_t failed = 0;
    GW_ASSIGN_OR_RETURN(const Numbers ordered, Ordered(found, failed));
    share = ShareAbove(ordered, observed);
    if (share * count >= kAimedTail || hopeless || options.toys > 0) break;
  }
  if (share * found.size() >= kLeastTail) return Deviations(share);
  return absl::InvalidArgumentError(absl::StrCat(
      "only ", std::round(share * found.size()), " of ", found.size(),
      " toys with no signal look as much like one as the data; ask for more, or for the asymptotic "
      "formula, which needs more events of background to be right"));
}

absl::StatusOr<Limit> UpperLimit(const FitResult& result, const std::string& name, double level,
                                 const TestOptions& options) {
  if (!(level >= 0.5 && level < 1)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the level must be at least 0.5 and below 1, but is ", level));
  }
  GW_ASSIGN_OR_RETURN(Tester tester, Tester::Of(result, name, options.null));
  Scan scan(tester, 1 - level,
            [&](const Numbers& values) { return AsymptoticCurves(tester, values); });
  const double reach = tester.best() - tester.null() + 5 * tester.step();
  Numbers distances(kGrid);
  for (int k = 0; k < kGrid; ++k) distances[k] = reach * (k + 1) / kGrid;
  GW_RETURN_IF_ERROR(scan.Cover(distances, kMostRounds));
  GW_RETURN_IF_ERROR(scan.Narrow());
  GW_ASSIGN_OR_RETURN(const bool by_toys, NeedsToys(tester, options));
  if (by_toys) return LimitFromToys(tester, scan, 1 - level, options);
  Limit limit;
  scan.Report(limit);
  return limit;
}

}  // namespace gradwire

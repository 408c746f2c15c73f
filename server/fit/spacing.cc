#include "server/fit/spacing.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "server/fit/hashing.h"
#include "server/fit/matrix.h"

namespace gradwire::fit {
namespace {

// The most that two gaps may differ, over their sum. A composite Gauss rule reaches 0.36.
constexpr double kAlike = 0.4;
constexpr double kMostOfThem = 0.75;
// The scatter of how often values occur, over Poisson's. A rounded sample has at least 0.25.
constexpr double kMostScatter = 0.15;
constexpr double kRounding = 1e-12;
constexpr size_t kSampled = 1024, kLeastInOrder = 16;
constexpr size_t kEnoughValues = 256, kFewForScatter = 12, kMostInShortRule = 32;

bool AreAlike(double a, double b) {
  return std::abs(a - b) <= kAlike * (std::abs(a) + std::abs(b));
}

// So is any smooth function of a mesh, though its sorted values look random.
bool IsSmoothInOrder(size_t count, absl::FunctionRef<double(size_t)> value_at) {
  if (count < kLeastInOrder) return false;
  const size_t tries = std::min(count - 2, kSampled);
  size_t smooth = 0;
  for (size_t k = 0; k < tries; ++k) {
    const size_t row = tries == count - 2 ? k : Mix(k) % (count - 2);
    const double before = value_at(row + 1) - value_at(row);
    if (before != 0 && AreAlike(before, value_at(row + 2) - value_at(row + 1))) ++smooth;
  }
  return smooth >= kMostOfThem * tries;
}

// Distinct values, rising, with how often each occurs.
struct Tally {
  Vector values, counts;
};

Tally TallyOf(Vector values) {
  std::ranges::sort(values);
  Tally tally;
  if (values.empty()) return tally;
  const double rounding = kRounding * std::max(-values.front(), values.back());
  for (const double value : values) {
    if (tally.values.empty() || value - tally.values.back() > rounding) {
      tally.values.push_back(value);
      tally.counts.push_back(0);
    }
    ++tally.counts.back();
  }
  return tally;
}

// Of enough values around the median to judge by, so that a large sample need not be sorted.
Tally CentralTally(size_t count, absl::FunctionRef<double(size_t)> value_at) {
  Vector sample;
  for (size_t k = 0; count > 8 * kSampled && k < kSampled; ++k) {
    if (const double value = value_at(Mix(k) % count); std::isfinite(value))
      sample.push_back(value);
  }
  std::ranges::sort(sample);
  const size_t middle = sample.size() / 2;
  for (size_t reach = 2 + kSampled * kSampled / (count + 1);; reach *= 16) {
    const bool whole = reach + 1 >= middle;
    const double low = whole ? -kInfinity : sample[middle - reach];
    const double high = whole ? kInfinity : sample[middle + reach];
    Vector within;
    for (size_t k = 0; k < count; ++k) {
      const double value = value_at(k);
      if (value > low && value < high) within.push_back(value);
    }
    Tally tally = TallyOf(std::move(within));
    if (whole || tally.values.size() >= kEnoughValues) return tally;
  }
}

// The two ends are passed over, since a shard may have only some of their rows.
bool OccursSmoothly(const Vector& counts) {
  const size_t size = counts.size();
  if (size < kFewForScatter) {
    return std::all_of(counts.begin() + 1, counts.end() - 1,
                       [&](double count) { return count == counts[1]; });
  }
  constexpr double kMostOfOne = 3;  // A corner in a mesh's boundary counts for no more.
  double scatter = 0;
  for (size_t k = 2; k + 2 < size; ++k) {
    const double bend = counts[k - 1] - 2 * counts[k] + counts[k + 1];
    scatter += std::min(bend * bend / (counts[k - 1] + 4 * counts[k] + counts[k + 1]), kMostOfOne);
  }
  return scatter < kMostScatter * (size - 4);
}

bool HasEvenGaps(const Vector& values) {
  const size_t size = values.size();
  const double range = values.back() - values.front();
  size_t alike = 0, mirrored = 0;
  for (size_t k = 1; k + 1 < size; ++k) {
    if (AreAlike(values[k] - values[k - 1], values[k + 1] - values[k])) ++alike;
    const double lopsided = (values[k] - values.front()) - (values.back() - values[size - 1 - k]);
    if (std::abs(lopsided) < 1e-6 * range) ++mirrored;
  }
  return alike >= kMostOfThem * (size - 2) || (size <= kMostInShortRule && mirrored == size - 2);
}

}  // namespace

Spacing SpacingOf(size_t count, absl::FunctionRef<double(size_t)> value_at) {
  if (IsSmoothInOrder(count, value_at)) return Spacing::kEven;
  const auto [values, counts] = CentralTally(count, value_at);
  if (values.size() < 2 || (values.size() <= 3 && std::ranges::max(counts) > 1))
    return Spacing::kFewValues;
  return OccursSmoothly(counts) && HasEvenGaps(values) ? Spacing::kEven : Spacing::kUneven;
}

}  // namespace gradwire::fit

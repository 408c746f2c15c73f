#include "server/fit/repeats.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "server/fit/hashing.h"

namespace gradwire::fit {
namespace {

using ir::Op;

// Separate uploads of a few equal counts have one id, and rounded values meet by chance.
constexpr int kLeastShared = 8;
constexpr size_t kMostOwners = 4;  // Of one event. This bounds the pairs that are counted.

std::optional<uint32_t> SharedParameter(const Likelihood& likelihood, const Part& a,
                                        const Part& b) {
  const std::vector<bool> first = likelihood.VariablesOf(a.binding);
  const std::vector<bool> second = likelihood.VariablesOf(b.binding);
  for (uint32_t k = 0; k < likelihood.free_count(); ++k) {
    if (first[k] && second[k]) return k;
  }
  return std::nullopt;
}

// Two formulas on one dataset are two observables, such as a real and an imaginary part. But two
// densities of one real number are not, unless each picks its own events with a `where`.
bool AreTwoObservables(const Part& a, const Part& b) {
  if (a.data != b.data || a.binding.kernel.id == b.binding.kernel.id) return false;
  const auto is_of_one_number = [](const Part& part) {
    const ir::Kernel& kernel = *part.binding.kernel.kernel;
    return !part.is_least_squares() && kernel.inputs().size() == 1 &&
           kernel.inputs()[0].kind.is_real() && kernel.values()[kernel.root()].op != Op::kWhere;
  };
  return !is_of_one_number(a) || !is_of_one_number(b);
}

// Rounded values meet by chance, as often between two samples as within each. This asks whether
// they meet far more often than that.
bool ShareMoreThanChance(const v1::Survey& a, const v1::Survey& b) {
  constexpr double kDeviations = 6;
  const uint64_t last = std::min(*a.value_sketch().rbegin(), *b.value_sketch().rbegin());
  std::map<uint64_t, std::array<double, 2>> counts;
  std::array<double, 2> sizes{}, within{};
  for (size_t side = 0; side < 2; ++side) {
    for (const uint64_t hash : (side == 0 ? a : b).value_sketch()) {
      if (hash > last) break;
      within[side] += counts[hash][side]++;
      ++sizes[side];
    }
  }
  double between = 0;
  for (const auto& [hash, count] : counts) between += count[0] * count[1];
  const double ratio = sizes[1] / sizes[0];
  const double by_chance = ratio * within[0] + within[1] / ratio;
  const double pooled = 2 * (within[0] + within[1]) / (ratio + 1 / ratio);
  const double variance = pooled * (1 + (ratio + 1 / ratio) / 2);
  return between - by_chance > kDeviations * std::sqrt(variance);
}

// A value of a kernel, whatever its place there.
struct Signature {
  uint64_t hash;
  std::optional<uint32_t> parameter;  // A free one that it depends on.
};

std::vector<Signature> SignaturesOf(const Likelihood& likelihood, const Binding& binding) {
  const ir::Kernel& kernel = *binding.kernel.kernel;
  std::vector<Signature> all;
  for (const ir::Value& value : kernel.values()) {
    Signature own{Mix(static_cast<uint64_t>(value.op))};
    for (const ir::ValueId operand : value.operands) {
      own.hash = Mix(own.hash, all[operand].hash);
      if (!own.parameter) own.parameter = all[operand].parameter;
    }
    if (value.op == Op::kParameter) {
      const uint32_t variable = likelihood.VariableOf(binding, kernel.parameters()[value.index()]);
      own.hash = Mix(own.hash, variable);
      if (variable < likelihood.free_count()) own.parameter = variable;
    } else if (const auto* real = std::get_if<double>(&value.attribute)) {
      own.hash = MixReal(own.hash, *real);
    } else if (const auto* exponent = std::get_if<ir::Exponent>(&value.attribute)) {
      own.hash = Mix(own.hash, exponent->value);
    } else if (const auto* complex = std::get_if<std::complex<double>>(&value.attribute)) {
      own.hash = MixReal(MixReal(own.hash, complex->real()), complex->imag());
    } else if (value.attribute.index() != 0) {
      own.hash = Mix(own.hash, all.size());  // Any other literal is taken to differ.
    }
    all.push_back(own);
  }
  return all;
}

const double* ConstantOf(const ir::Kernel& kernel, ir::ValueId id) {
  return std::get_if<double>(&kernel.values()[id].attribute);
}

bool IsSquare(const ir::Kernel& kernel, const ir::Value& value) {
  if (value.op == Op::kIntegerPower) return std::get<ir::Exponent>(value.attribute).value == 2;
  if (value.op == Op::kPow) {
    const double* exponent = ConstantOf(kernel, value.operands[1]);
    return exponent != nullptr && *exponent == 2;
  }
  return value.op == Op::kMul && value.operands.size() == 2 &&
         value.operands[0] == value.operands[1];
}

// As in nu - n * log(nu).
bool IsPoissonTerm(const ir::Kernel& kernel, const ir::Value& value) {
  const auto is_log = [&](ir::ValueId id) { return kernel.values()[id].op == Op::kLog; };
  if (value.op != Op::kSub) return false;
  const ir::Value& second = kernel.values()[value.operands[1]];
  return second.op == Op::kMul && std::ranges::any_of(second.operands, is_log);
}

// The pulls whose squares the root adds up, and its Poisson terms, each with its constant factor.
std::vector<std::pair<ir::ValueId, double>> MeasurementsOf(const ir::Kernel& kernel, double scale) {
  std::vector<std::pair<ir::ValueId, double>> found, waiting = {{kernel.root(), scale}};
  // Sums that share their terms have more paths than could be walked.
  for (size_t left = 4 * kernel.values().size(); !waiting.empty() && left > 0; --left) {
    auto [id, factor] = waiting.back();
    waiting.pop_back();
    const ir::Value& value = kernel.values()[id];
    if (IsSquare(kernel, value)) {
      found.emplace_back(value.operands[0], factor);
    } else if (IsPoissonTerm(kernel, value)) {
      found.emplace_back(id, factor);
    } else if (value.op == Op::kAdd && waiting.size() < left) {
      for (const ir::ValueId operand : value.operands) waiting.emplace_back(operand, factor);
    } else if ((value.op == Op::kMul || value.op == Op::kDiv) && value.operands.size() == 2) {
      const double* first = ConstantOf(kernel, value.operands[0]);
      const double* second = ConstantOf(kernel, value.operands[1]);
      if (second != nullptr) {
        waiting.emplace_back(value.operands[0],
                             value.op == Op::kMul ? factor * *second : factor / *second);
      } else if (first != nullptr && value.op == Op::kMul) {
        waiting.emplace_back(value.operands[1], factor * *first);
      }
    }
  }
  return found;
}

}  // namespace

absl::Status CheckForRepeatedEvents(const Likelihood& likelihood,
                                    std::span<const SketchedPart> parts) {
  // An event is known by its row in an upload, or across uploads by its values.
  using Event = std::tuple<uint32_t, std::optional<uint64_t>, uint64_t>;
  absl::flat_hash_map<Event, std::vector<uint32_t>> owners;
  std::map<std::tuple<uint32_t, uint32_t, bool>, int> shared;
  std::map<uint32_t, const v1::Survey*> surveys;
  for (const auto& [part, group, survey] : parts) {
    const auto add = [&, part = part](const Event& event, bool by_row) {
      std::vector<uint32_t>& earlier = owners[event];
      for (const uint32_t other : earlier) ++shared[{other, part, by_row}];
      if (earlier.size() < kMostOwners) earlier.push_back(part);
    };
    const Dataset& dataset = likelihood.datasets[*likelihood.parts[part].data];
    for (const uint64_t hash : survey->row_sketch()) add({group, dataset.origin, hash}, true);
    // Separate histograms may well have the same bins.
    const bool of_counts =
        dataset.counts || (dataset.weighted && likelihood.errors == v1::ERROR_METHOD_HESSIAN);
    if (survey->even() || of_counts) continue;
    surveys[part] = survey;
    const std::set values(survey->value_sketch().begin(), survey->value_sketch().end());
    for (const uint64_t hash : values) add({group, std::nullopt, hash}, false);
  }
  for (const auto& [pair, count] : shared) {
    const auto [first, second, by_row] = pair;
    const Part &a = likelihood.parts[first], &b = likelihood.parts[second];
    if (count < kLeastShared || AreTwoObservables(a, b)) continue;
    if (!by_row && !ShareMoreThanChance(*surveys.at(first), *surveys.at(second))) continue;
    if (const auto parameter = SharedParameter(likelihood, a, b)) {
      return absl::InvalidArgumentError(
          absl::StrCat("samples ", first, " and ", second,
                       " read the same columns of the same events, which "
                       "would count twice in the error of ",
                       likelihood.Free(*parameter).Quoted(), "; make their selections disjoint"));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckForRepeatedConstraints(const Likelihood& likelihood) {
  std::set<std::pair<uint64_t, uint64_t>> seen;
  for (const Part& part : likelihood.parts) {
    // An expression that is fitted alone is plain mathematics.
    if (part.form == v1::PART_FORM_EXPRESSION && !likelihood.has_data) continue;
    if (part.data || part.yield_of) continue;
    const std::vector<Signature> signatures = SignaturesOf(likelihood, part.binding);
    for (const auto& [id, factor] : MeasurementsOf(*part.binding.kernel.kernel, part.scale)) {
      const Signature& pull = signatures[id];
      if (!pull.parameter || seen.emplace(pull.hash, MixReal(0, factor)).second) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "the same constraint on ", likelihood.Free(*pull.parameter).Quoted(),
          " is added more than once, which would shrink the errors; add it once, to the sum of the "
          "likelihoods, or multiply it by 2 if two measurements really agree exactly"));
    }
  }
  return absl::OkStatus();
}

}  // namespace gradwire::fit

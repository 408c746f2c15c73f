#include "server/fit/negative_density.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"
#include "server/fit/local_sums.h"
#include "server/fit/made_dataset.h"
#include "server/fit/places.h"

namespace gradwire::fit {
namespace {

using ir::Op;

constexpr double kRounding = 1e-10;  // Of a typical density.

// What is known of a real value at one point, for every event.
struct Known {
  double value = kNaN;  // If it is plain arithmetic of parameters.
  bool never_negative = false;
};

Known Infer(const ir::Value& value, const std::vector<Known>& known) {
  const auto operand = [&](size_t k) { return known[value.operands[k]]; };
  const auto is_never_negative = [&](ir::ValueId id) { return known[id].never_negative; };
  const bool all = std::ranges::all_of(value.operands, is_never_negative);
  Known result;
  switch (value.op) {
    case Op::kRealConstant:
      return {std::get<double>(value.attribute)};
    case Op::kNeg:
      return {-operand(0).value};
    case Op::kSub:
      return {operand(0).value - operand(1).value};
    case Op::kDiv:
      return {operand(0).value / operand(1).value, all};
    case Op::kAdd:
      result = {0, all};
      for (const ir::ValueId id : value.operands) result.value += known[id].value;
      return result;
    case Op::kMul:
      result = {1, all || (value.operands.size() == 2 && value.operands[0] == value.operands[1])};
      for (const ir::ValueId id : value.operands) result.value *= known[id].value;
      return result;
    case Op::kIntegerPower:
      return {kNaN, all || std::get<ir::Exponent>(value.attribute).value % 2 == 0};
    case Op::kPow:
      return {kNaN, operand(0).never_negative || operand(1).value == 2};
    case Op::kWhere:
      return {kNaN, operand(1).never_negative && operand(2).never_negative};
    case Op::kMax:
      return {kNaN, std::ranges::any_of(value.operands, is_never_negative)};
    case Op::kNormSqr:
    case Op::kAbs:
    case Op::kSqrt:
    case Op::kExp:
    case Op::kErfc:
    case Op::kErfcx:
    case Op::kCosh:
      return {kNaN, true};
    default:
      return {};
  }
}

// Most models are squares and exponentials with positive factors, which need no pass.
bool IsNeverNegative(const Sum& sum) {
  const ir::Kernel& kernel = *sum.kernel->kernel;
  std::vector<Known> known;
  for (const ir::Value& value : kernel.values()) {
    Known own;
    if (value.op == Op::kParameter) {
      const ir::Parameter& parameter = kernel.parameters()[value.index()];
      own.value = (parameter.fixed ? sum.fixed : sum.points.entries)[parameter.position];
    } else if (value.kind.is_real()) {
      own = Infer(value, known);
    }
    own.never_negative |= own.value >= 0;
    known.push_back(own);
  }
  return known[kernel.root()].never_negative;
}

// `density` is at one point. A negative event is one that has no square root.
absl::StatusOr<std::string> Search(Sums& sums, const Sum& density, const Dataset& over,
                                   double typical) {
  const ir::Kernel& own = *density.kernel->kernel;
  GW_ASSIGN_OR_RETURN(const runtime::KnownKernel kernel,
                      sums.Made("root/" + density.kernel->id, [&](KernelWriter& writer) {
                        const ir::ValueId root = writer.Copy(own, writer.ParametersOf(own));
                        return writer.Push(Op::kSqrt,
                                           {writer.Push(Op::kAdd, {root, writer.Parameter(true)})});
                      }));
  Sum sum{.kernel = &kernel,
          .made = true,
          .dataset = &over,
          .find_invalid = true,
          .once = true,
          .points = density.points,
          .fixed = density.fixed};
  sum.fixed.push_back(std::isfinite(typical) ? kRounding * std::abs(typical) : 0);
  GW_RETURN_IF_ERROR(sums.TakeOne(sum));
  const InvalidRows& rows = sum.totals.invalid[0];
  if (rows.count == 0) return "";
  return absl::StrCat("the fitted density is negative for ", rows.count,
                      " rows of the simulation, the first being ", over.NameRow(rows.first_row),
                      "; bound the parameters so that it cannot be");
}

// Even points on each range, for the first few events of the data if there is a conditional column.
Places Mesh(const Space& space) {
  constexpr size_t kPoints[] = {513, 65, 17, 9};  // On a range, by the number of observables.
  constexpr size_t kMostPlaces = 1 << 20, kConditions = 8;
  if (space.observables.size() > std::size(kPoints)) return {};
  const size_t count = kPoints[space.observables.size() - 1];
  std::vector<int64_t> rows;
  for (int64_t row = 0; space.source != nullptr && row < space.source->row_count; ++row) {
    if (!space.source->weights || space.source->weights->data()[row] != 0) rows.push_back(row);
    if (rows.size() == kConditions) break;
  }
  size_t size = space.source != nullptr ? rows.size() : 1, stride = 1;
  for (const Observable& x : space.observables) {
    size *= count * x.ranges.size();
    if (size > kMostPlaces) return {};
  }
  Places mesh;
  for (const Observable& x : space.observables) {
    Vector& values = mesh.values.emplace_back(size);
    for (size_t k = 0; k < size; ++k) {
      const Range range = x.ranges[k / stride / count % x.ranges.size()];
      values[k] = std::lerp(range.low, range.high, k / stride % count / (count - 1.0));
    }
    stride *= count * x.ranges.size();
  }
  for (size_t k = 0; k < size && !rows.empty(); ++k) mesh.rows.push_back(rows[k / stride]);
  return mesh;
}

absl::StatusOr<std::string> SearchRanges(Sums& sums, const Sum& density, const Part& part) {
  Space space{part.observables};
  if (IsConditional(*density.kernel->kernel, part.observables)) {
    space.source = density.dataset->shards.front().events.get();
    if (space.source == nullptr) return "";
  }
  const Places mesh = Mesh(space);
  if (mesh.size() == 0) return "";
  GW_ASSIGN_OR_RETURN(Matrix values, ValuesAt(sums, density, space, mesh));
  // It may be singular at an end.
  std::ranges::replace_if(values.entries, [](double value) { return !std::isfinite(value); }, 0);
  const auto [least, most] = std::ranges::minmax_element(values.entries);
  if (*least >= -kRounding * *most) return "";
  return absl::StrCat("the fitted density is negative at ",
                      space.Name(mesh, least - values.entries.begin()),
                      "; bound the parameters so that it cannot be");
}

bool IsSearched(const Part& part) {
  return part.data && !part.is_least_squares() && (!part.gives_logarithm || part.simulation);
}

// The meshes of one pass. Toys have likelihoods of their own, and yet the same ranges.
class Meshes {
 public:
  // Null if there is none.
  absl::StatusOr<const Dataset*> Of(Sums& sums, std::span<const Observable> observables) {
    Key key;
    for (const Observable& x : observables) {
      for (const Range range : x.ranges) key.emplace_back(x.column, range.low, range.high);
    }
    const auto [found, is_new] = meshes_.try_emplace(std::move(key));
    const Space space{observables};
    if (const Places mesh = is_new ? Mesh(space) : Places(); mesh.size() > 0) {
      GW_ASSIGN_OR_RETURN(runtime::Dataset events, space.Events(mesh, nullptr, {}, sums.memory()));
      Install(sums, std::move(events), found->second);
    }
    return found->second.shards.empty() ? nullptr : &found->second;
  }

 private:
  using Key = std::vector<std::tuple<std::string, double, double>>;
  std::map<Key, Dataset> meshes_;
};

// Each sum is of the density where that is negative, so it is 0 if there is nothing to find.
absl::StatusOr<Cleared> SumNegativeParts(Sums& sums, std::span<const LikelihoodSums> all) {
  Meshes meshes;
  std::deque<runtime::KnownKernel> kernels;
  std::deque<Sum> taking;
  std::vector<Sum*> wanted;
  std::vector<Cleared::value_type> owners;
  for (const LikelihoodSums& taken : all) {
    if (taken.query.want != Want::kAudit || !taken.query.refusal.ok()) continue;
    for (size_t p = 0; p < taken.likelihood.parts.size(); ++p) {
      const Part& part = taken.likelihood.parts[p];
      const ir::Kernel& own = *part.binding.kernel.kernel;
      if (!IsSearched(part) || part.observables.empty() || IsConditional(own, part.observables)) {
        continue;
      }
      const auto write = [&](KernelWriter& writer) {
        return writer.Push(Op::kMin, {writer.Copy(own, writer.ParametersOf(own)), writer.Real(0)});
      };
      const Sum densities = taken.Bind(part.binding, part.data, 0);
      for (size_t point = 0; point < densities.points.rows; ++point) {
        Sum density = densities.AtOnly(point);
        if (IsNeverNegative(density)) continue;
        GW_ASSIGN_OR_RETURN(const Dataset* mesh, meshes.Of(sums, part.observables));
        if (mesh == nullptr) break;
        GW_ASSIGN_OR_RETURN(kernels.emplace_back(),
                            sums.Made("negative/" + density.kernel->id, write));
        taking.push_back({.kernel = &kernels.back(),
                          .made = true,
                          .dataset = mesh,
                          .points = std::move(density.points),
                          .fixed = std::move(density.fixed)});
        wanted.push_back(&taking.back());
        owners.emplace_back(&taken, p, point);
      }
    }
  }
  // No other server has the meshes, so they are never relayed.
  GW_RETURN_IF_ERROR(LocalSums(sums.runtime(), sums.caller()).Take(wanted));
  Cleared cleared;
  for (size_t k = 0; k < taking.size(); ++k) {
    if (taking[k].totals.refusal.ok() && taking[k].totals.values[0] == 0) cleared.insert(owners[k]);
  }
  return cleared;
}

}  // namespace

absl::StatusOr<Cleared> ClearTogether(Sums& sums, std::span<const LikelihoodSums> all) {
  if (sums.runtime().backend.host_threads() > 0) return Cleared();
  absl::StatusOr<Cleared> cleared = SumNegativeParts(sums, all);
  if (IsRefusal(cleared.status())) return Cleared();  // Each is then searched on its own.
  return cleared;
}

absl::StatusOr<std::string> FindNegativeDensity(Sums& sums, const LikelihoodSums& taken,
                                                size_t point, const Cleared& cleared) {
  const Likelihood& likelihood = taken.likelihood;
  for (size_t p = 0; p < likelihood.parts.size(); ++p) {
    GW_RETURN_IF_ERROR(sums.CheckCancelled());
    const Part& part = likelihood.parts[p];
    if (!IsSearched(part) || cleared.contains({&taken, p, point})) continue;
    if (!part.observables.empty()) {
      const Sum density = taken.Bind(part.binding, part.data, 0).AtOnly(point);
      if (IsNeverNegative(density)) continue;
      absl::StatusOr<std::string> found = SearchRanges(sums, density, part);
      if (!found.ok() || !found->empty()) return found;
      continue;
    }
    const Sum& whole = part.simulation ? taken.parts[p].simulation : taken.parts[p].main;
    const Sum density = whole.AtOnly(point);
    if (IsNeverNegative(density)) continue;
    const double mean = whole.totals.values[point] / whole.totals.weight_sum;
    const std::vector<uint32_t> simulations =
        part.simulation ? std::vector{*part.simulation} : likelihood.SimulationsOf(part);
    for (const uint32_t position : simulations) {
      absl::StatusOr<std::string> found = Search(sums, density, likelihood.datasets[position],
                                                 part.simulation ? mean : std::exp(mean));
      // An integral's dataset may lack a column of the whole model.
      if (!part.simulation && absl::IsInvalidArgument(found.status())) continue;
      if (!found.ok() || !found->empty()) return found;
    }
  }
  return "";
}

}  // namespace gradwire::fit

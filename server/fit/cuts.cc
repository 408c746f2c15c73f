#include "server/fit/cuts.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "gradwire/status_macros.h"

namespace gradwire::fit {
namespace {

using ir::Op;

constexpr size_t kMostDifferences = 256, kGridPoints = 1024, kMostZeros = 1024;
constexpr int kHalvings = 44;

bool Compares(Op op) {
  return ir::Info(op).rule == ir::KindRule::kOrder || op == Op::kMin || op == Op::kMax;
}

bool IsNumber(ir::Kind kind) { return kind.is_real() || kind.is_complex(); }

// The first output is 1, so that there always is one.
ir::ValueId WriteDifferences(KernelWriter& writer, const ir::Kernel& kernel) {
  const std::vector<ir::ValueId> copies = writer.CopyAll(kernel, writer.ParametersOf(kernel));
  const ir::ValueId one = writer.Real(1);
  writer.AddOutput(one);
  for (size_t id = 0, count = 1; id < copies.size() && count < kMostDifferences; ++id) {
    const ir::Value& value = kernel.values()[id];
    if (value.value_class != ir::ValueClass::kEvent) continue;
    ir::ValueId difference = copies[id];
    if (Compares(value.op) && kernel.KindOf(value.operands[0]).is_real()) {
      difference = writer.Push(Op::kSub, {copies[value.operands[0]], copies[value.operands[1]]});
    } else if (!IsNumber(value.kind) ||
               (value.op != Op::kAdd && value.op != Op::kSub && value.op != Op::kInput)) {
      continue;
    } else if (value.kind.is_complex()) {
      difference = writer.Push(Op::kReal, {difference});
    }
    writer.AddOutput(difference);
    ++count;
  }
  return one;
}

class Search {
 public:
  Search(Sums& sums, const Sum& differences, const Space& space)
      : sums_(sums), differences_(differences), space_(space) {}

  absl::StatusOr<Vector> Along(size_t axis) {
    GW_ASSIGN_OR_RETURN(std::vector<Bracket> brackets, Brackets(axis));
    Vector middles(brackets.size());
    for (int count = 0; count < kHalvings && !brackets.empty(); ++count) {
      for (size_t k = 0; k < brackets.size(); ++k) {
        middles[k] = std::midpoint(brackets[k].ends.low, brackets[k].ends.high);
      }
      GW_ASSIGN_OR_RETURN(const Matrix values, At(axis, middles));
      for (size_t k = 0; k < brackets.size(); ++k) {
        auto& [output, ends, rises] = brackets[k];
        ((values[output][k] < 0) == rises ? ends.low : ends.high) = middles[k];
      }
    }
    return middles;
  }

 private:
  struct Bracket {
    size_t output;
    Range ends;
    bool rises;
  };

  absl::StatusOr<Matrix> At(size_t axis, const Vector& xs) {
    Places places;
    for (size_t other = 0; other < space_.observables.size(); ++other) {
      // No symmetry is likely to make a difference vanish at such a place.
      const Range range = space_.observables[other].ranges.front();
      const double held = std::lerp(range.low, range.high, std::numbers::phi - 1);
      places.values.push_back(other == axis ? xs : Vector(xs.size(), held));
    }
    if (space_.source != nullptr) places.rows.assign(xs.size(), 0);
    return ValuesAt(sums_, differences_, space_, places);
  }

  absl::StatusOr<std::vector<Bracket>> Brackets(size_t axis) {
    const std::vector<Range>& ranges = space_.observables[axis].ranges;
    Vector grid;
    for (size_t k = 0; k <= kGridPoints; ++k) {
      grid.push_back(std::lerp(ranges.front().low, ranges.back().high, 1.0 * k / kGridPoints));
    }
    GW_ASSIGN_OR_RETURN(const Matrix values, At(axis, grid));
    std::multimap<size_t, std::vector<Bracket>> by_count;
    for (size_t output = 0; output < values.rows; ++output) {
      std::vector<Bracket> own;
      for (size_t k = 0; k < kGridPoints; ++k) {
        const double first = values[output][k], second = values[output][k + 1];
        if ((first < 0 && second >= 0) || (first >= 0 && second < 0)) {
          own.push_back({output, {grid[k], grid[k + 1]}, first < 0});
        }
      }
      by_count.emplace(own.size(), own);
    }
    std::vector<Bracket> all;
    for (const auto& [count, own] : by_count) {
      if (all.size() + count <= kMostZeros) all.insert(all.end(), own.begin(), own.end());
    }
    return all;
  }

  Sums& sums_;
  const Sum& differences_;
  const Space& space_;
};

}  // namespace

absl::StatusOr<std::vector<Vector>> FindCuts(Sums& sums, const Sum& density, const Space& space) {
  const ir::Kernel& own = *density.kernel->kernel;
  GW_ASSIGN_OR_RETURN(const runtime::KnownKernel kernel,
                      sums.Made("differences/" + density.kernel->id, [&](KernelWriter& writer) {
                        return WriteDifferences(writer, own);
                      }));
  Sum differences = density.AtOnly(0);
  differences.kernel = &kernel;
  Search search(sums, differences, space);
  std::vector<Vector> cuts(space.observables.size());
  for (size_t axis = 0; axis < cuts.size(); ++axis) {
    if (!Reads(own, space.observables[axis].column)) continue;
    GW_ASSIGN_OR_RETURN(cuts[axis], search.Along(axis));
  }
  return cuts;
}

}  // namespace gradwire::fit

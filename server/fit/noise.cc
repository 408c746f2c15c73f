#include "server/fit/noise.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"
#include "server/fit/addend.h"
#include "server/fit/chain_rule.h"
#include "server/fit/hashing.h"
#include "server/runtime/poisson_counts.h"

namespace gradwire::fit {
namespace {

constexpr int kSamples = 200;
// The moments of more integrands than this take longer than the samples.
constexpr size_t kMostIntegrands = 512;
// A larger simulation is not examined for each of many starts, so storing columns would not repay.
constexpr uint64_t kMostStoredRows = 80'000;

// A power of 2^128 near it. That is 1 for any usual sum, so that fits share their stored columns.
double RoughSize(double value) {
  constexpr int kBits = 128, kMostSteps = 7;
  if (!std::isnormal(value)) return 1;
  return std::ldexp(1, kBits * std::clamp(std::ilogb(value) / kBits, -kMostSteps, kMostSteps));
}

// A sum over a random simulation.
struct Source {
  const Binding* binding;
  const Sum* sum;
  double adjoint;   // a
  Vector response;  // b
};

// The kernel is the sum over sources of c * (r * f). Each c is free, so its derivative is the
// integrand itself. Each r is fixed, and brings that near 1, since it will be squared.
struct Combination {
  void Add(const Likelihood& likelihood, const Source& source, size_t point) {
    const Binding& binding = *source.binding;
    absl::StrAppend(&key, "/", binding.kernel.id);
    std::vector<size_t>& own = slots.emplace_back();
    for (const ir::Parameter& parameter : binding.kernel.kernel->parameters()) {
      const uint32_t variable = likelihood.VariableOf(binding, parameter);
      const auto [entry, is_new] = slot_of.try_emplace(variable, is_fixed.size());
      own.push_back(entry->second);
      if (is_new) {
        const bool varies = variable < likelihood.varying_count();
        is_fixed.push_back(!varies);
        (varies ? free : fixed)
            .push_back(parameter.fixed ? source.sum->fixed[parameter.position]
                                       : source.sum->points[point][parameter.position]);
        if (varies) variables.push_back(variable);
      }
      absl::StrAppend(&key, is_fixed[entry->second] ? ";" : ",", entry->second);
    }
  }

  ir::ValueId Write(KernelWriter& writer, std::span<const Source> sources) const {
    std::vector<ir::ValueId> parameters, terms;
    for (const bool flag : is_fixed) parameters.push_back(writer.Parameter(flag));
    for (size_t k = 0; k < sources.size(); ++k) {
      std::vector<ir::ValueId> arguments;
      for (const size_t slot : slots[k]) arguments.push_back(parameters[slot]);
      const ir::ValueId f = writer.Copy(*sources[k].binding->kernel.kernel, arguments);
      const ir::ValueId scaled = writer.Push(ir::Op::kMul, {writer.Parameter(true), f});
      terms.push_back(writer.Push(ir::Op::kMul, {writer.Parameter(false), scaled}));
    }
    return writer.Push(ir::Op::kAdd, terms);
  }

  std::string key = "noise";
  std::map<uint32_t, size_t> slot_of;      // By variable.
  std::vector<bool> is_fixed;              // By slot.
  std::vector<std::vector<size_t>> slots;  // Of each source's parameters.
  std::vector<uint32_t> variables;         // Of the free slots.
  Vector free, fixed;
};

class Noise {
 public:
  Noise(Sums& sums, const LikelihoodSums& taken, size_t point, Audit& audit)
      : sums_(sums),
        taken_(taken),
        likelihood_(taken.likelihood),
        point_(point),
        side_(likelihood_.free_count()),
        chain_(likelihood_, taken.integrals, point, /*order=*/2, /*perturbed=*/true),
        audit_(audit) {}

  absl::Status Find() {
    audit_.noise = Matrix(side_, side_);
    for (const auto& [origin, by_dataset] : SourcesByOrigin()) {
      Matrix scatter(side_, side_);
      absl::Status status = AddByMoments(by_dataset, scatter);
      if (IsRefusal(status)) {
        scatter = Matrix(side_, side_);
        status = AddBySamples(by_dataset, scatter);
      }
      GW_RETURN_IF_ERROR(status);
      AddScaled(audit_.noise.entries, 1, scatter.entries);
    }
    Symmetrise(audit_.noise);
    return absl::OkStatus();
  }

 private:
  using ByDataset = std::map<const Dataset*, std::vector<Source>>;

  std::map<uint64_t, ByDataset> SourcesByOrigin() const {
    std::map<uint64_t, ByDataset> all;
    const auto add = [&](Source source) {
      const Dataset* dataset = source.sum->dataset;
      if (dataset->is_random()) all[dataset->origin][dataset].push_back(std::move(source));
    };
    Vector gradient(likelihood_.varying_count());
    Matrix second(side_, likelihood_.varying_count());
    Addend addend;
    for (size_t p = 0; p < likelihood_.parts.size(); ++p) {
      const Part& part = likelihood_.parts[p];
      const PartSums& sums = taken_.parts[p];
      addend.Assign(part, sums, point_);
      chain_.AddGradient(part.binding, part.scale, addend.gradient, gradient);
      chain_.AddMatrix(part.binding, part.scale, addend.hessian, second);
      if (!part.simulation) continue;
      Source source{&part.simulation_binding(), &sums.simulation, part.scale, Vector(side_)};
      if (part.form == v1::PART_FORM_NORMALISED) {
        source.adjoint *= sums.main.totals.weight_sum / ValueOf(source);
        AddByParameters(part.binding, -source.adjoint, addend.centre, source.response);
      }
      add(std::move(source));
    }
    chain_.Finish(gradient, second);
    for (size_t k = 0; k < likelihood_.integrals.size(); ++k) {
      Vector response(side_);
      for (size_t i = 0; i < side_; ++i) response[i] = second[i][side_ + k];
      add({&likelihood_.integrals[k].binding, &taken_.integrals[k], gradient[side_ + k],
           std::move(response)});
    }
    return all;
  }

  double ValueOf(const Source& source) const { return source.sum->totals.values[point_]; }

  void AddByParameters(const Binding& binding, double factor, std::span<const double> by_argument,
                       Vector& sum) const {
    for (size_t a = 0; a < by_argument.size(); ++a) {
      chain_.AddVariable(binding.free[a], factor * by_argument[a], sum);
    }
  }

  // Adds `factor` times the sum of u over the events that gave these totals.
  void AddEffect(const Source& source, const Totals& totals, size_t row, double factor,
                 Vector& sum) const {
    AddByParameters(*source.binding, factor * source.adjoint, totals.gradients[row], sum);
    AddScaled(sum, factor * totals.values[row], source.response);
  }

  Vector TotalEffect(const ByDataset& by_dataset) const {
    Vector total(side_);
    for (const auto& [dataset, sources] : by_dataset) {
      for (const Source& source : sources) AddEffect(source, source.sum->totals, point_, 1, total);
    }
    return total;
  }

  static void AddOuter(const Vector& vector, double factor, Matrix& matrix) {
    for (size_t i = 0; i < vector.size(); ++i) AddScaled(matrix[i], factor * vector[i], vector);
  }

  void NoteSize(double size) {
    if (size > 0) audit_.effective_size = std::min(audit_.effective_size, size);
  }

  absl::Status AddByMoments(const ByDataset& by_dataset, Matrix& scatter) {
    const auto is_scalar = [](const Source& source) {
      return source.binding->kernel.kernel->form() == ir::Form::kScalar;
    };
    for (const auto& [dataset, sources] : by_dataset) {
      if (dataset->overlaps || sources.size() > kMostIntegrands ||
          !std::ranges::all_of(sources, is_scalar)) {
        return absl::UnimplementedError("the sums have no joint moments");
      }
    }
    for (const auto& [dataset, sources] : by_dataset) {
      GW_RETURN_IF_ERROR(AddMoments(*dataset, sources, scatter));
    }
    const double size = by_dataset.begin()->first->origin_size;
    if (size > 0) AddOuter(TotalEffect(by_dataset), -1 / size, scatter);
    return absl::OkStatus();
  }

  absl::Status AddMoments(const Dataset& dataset, std::span<const Source> sources,
                          Matrix& scatter) {
    Combination combination;
    for (const Source& source : sources) combination.Add(likelihood_, source, point_);
    GW_ASSIGN_OR_RETURN(const runtime::KnownKernel kernel,
                        sums_.Made(combination.key, [&](KernelWriter& writer) {
                          return combination.Write(writer, sources);
                        }));

    // What each derivative of that kernel adds to u.
    const size_t first = combination.variables.size(), columns = first + sources.size();
    Matrix effects(columns, side_);
    for (size_t k = 0; k < first; ++k) chain_.AddVariable(combination.variables[k], 1, effects[k]);
    for (size_t k = 0; k < sources.size(); ++k) {
      const double scale = RoughSize(ValueOf(sources[k]));
      combination.free.push_back(sources[k].adjoint * scale);
      combination.fixed.push_back(1 / scale);
      AddScaled(effects[first + k], scale, sources[k].response);
    }

    Sum sum{.kernel = &kernel,
            .made = true,
            .dataset = &dataset,
            .order = 1,
            .moments = true,
            .only_moments = true,
            .once = dataset.rows > kMostStoredRows,
            .points = Matrix(1, columns),
            .fixed = combination.fixed};
    sum.points.entries = combination.free;
    if (dataset.counts) sum.weighting = runtime::Weighting::kRoot;
    GW_RETURN_IF_ERROR(sums_.TakeOne(sum));
    Matrix moments(columns, columns);
    std::ranges::copy(sum.totals.moments[0].subspan(1 + columns), moments.entries.begin());
    AddScaled(scatter.entries, 1, Product(Transpose(effects), Product(moments, effects)).entries);
    for (size_t k = 0; k < sources.size(); ++k) {
      const double value = ValueOf(sources[k]) / RoughSize(ValueOf(sources[k]));
      NoteSize(value * value / moments[first + k][first + k]);
    }
    return absl::OkStatus();
  }

  // A bootstrap multiplies the size of the whole upload by this, which is then taken out again.
  absl::StatusOr<double> GrowthOfOrigin(const Dataset& dataset, uint64_t seed) const {
    constexpr uint64_t kRowsBetweenChecks = 1 << 20;
    const auto size = static_cast<uint64_t>(dataset.origin_size);
    if (dataset.counts || size == 0) return 1.0;
    runtime::PoissonCounts counts(seed);
    uint64_t total = 0;
    for (uint64_t row = 0; row < size; ++row) {
      if (row % kRowsBetweenChecks == 0) GW_RETURN_IF_ERROR(sums_.CheckCancelled());
      total += counts.Of(row);
    }
    return static_cast<double>(total) / size;
  }

  absl::Status AddBySamples(const ByDataset& by_dataset, Matrix& scatter) {
    std::vector<const Source*> sources;
    std::vector<Sum> resampled;
    for (const auto& [dataset, own] : by_dataset) {
      for (const Source& source : own) {
        sources.push_back(&source);
        Sum& sum = resampled.emplace_back(source.sum->AtOnly(point_));
        sum.order = 1;
      }
    }
    std::vector<Sum*> wanted;
    wanted.reserve(resampled.size());
    for (Sum& sum : resampled) wanted.push_back(&sum);

    const Dataset& first = *by_dataset.begin()->first;
    const Vector total = TotalEffect(by_dataset);
    Vector squares(sources.size());
    for (int sample = 0; sample < kSamples; ++sample) {
      const uint64_t seed = Mix(first.origin, sample);
      for (Sum& sum : resampled) sum.bootstrap = {seed, sum.dataset->counts};
      GW_RETURN_IF_ERROR(sums_.Take(wanted));
      GW_ASSIGN_OR_RETURN(const double growth, GrowthOfOrigin(first, seed));
      Vector change(side_);
      AddScaled(change, -growth, total);
      for (size_t k = 0; k < sources.size(); ++k) {
        const Totals& totals = resampled[k].totals;
        GW_RETURN_IF_ERROR(totals.refusal);
        AddEffect(*sources[k], totals, 0, 1, change);
        squares[k] += std::pow(totals.values[0] / ValueOf(*sources[k]) - 1, 2);
      }
      AddOuter(change, 1.0 / kSamples, scatter);
    }
    for (const double sum : squares) NoteSize(kSamples / sum);
    return absl::OkStatus();
  }

  Sums& sums_;
  const LikelihoodSums& taken_;
  const Likelihood& likelihood_;
  const size_t point_, side_;
  const ChainRule chain_;
  Audit& audit_;
};

}  // namespace

absl::Status FindNoise(Sums& sums, const LikelihoodSums& taken, size_t point, Audit& audit) {
  if (!taken.likelihood.has_noise()) return absl::OkStatus();
  return Noise(sums, taken, point, audit).Find();
}

double CostOfAudit(const Likelihood& likelihood) {
  constexpr double kEvent = 10, kProductsANanosecond = 40;
  const double side = likelihood.free_count();
  double cost = 0;
  for (const Dataset& dataset : likelihood.datasets) {
    const double moments = dataset.is_random() ? side * side / kProductsANanosecond : 0;
    cost += dataset.rows * (kEvent + moments) * (dataset.overlaps ? kSamples : 1);
  }
  return cost;
}

}  // namespace gradwire::fit

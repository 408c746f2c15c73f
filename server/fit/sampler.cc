#include "server/fit/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "gradwire/status_macros.h"

namespace gradwire::fit {
namespace {

constexpr double kRounding = 1e-10;  // Of the greatest intensity.
// The part by which repeated events may raise the variance of what is measured on a sample.
constexpr double kMostRepeats = 0.1;

absl::Status CannotDraw(const std::string& reason) {
  return absl::InvalidArgumentError("no events can be drawn, since " + reason);
}

absl::StatusOr<double> WeightSumOf(const Dataset& data) {
  GW_ASSIGN_OR_RETURN(const runtime::Dataset* events, Whole(data));
  return events->weight_sum;
}

const Part* YieldOf(const Likelihood& likelihood, uint32_t density) {
  const auto found = std::ranges::find_if(
      likelihood.parts, [&](const Part& part) { return part.yield_of && part.density == density; });
  return found == likelihood.parts.end() ? nullptr : &*found;
}

uint64_t SizeOfToy(double mean, bool is_poisson, RandomStream& random) {
  return static_cast<uint64_t>(is_poisson ? random.Poisson(mean) : std::round(mean));
}

void Shuffle(std::vector<int64_t>& rows, RandomStream& random) {
  for (size_t k = rows.size(); k > 1; --k) {
    std::swap(rows[k - 1], rows[std::min(static_cast<size_t>(random.Uniform() * k), k - 1)]);
  }
}

}  // namespace

absl::StatusOr<const runtime::Dataset*> Whole(const Dataset& dataset) {
  if (dataset.shards.size() == 1 && dataset.shards[0].events) return dataset.shards[0].events.get();
  return CannotDraw("a dataset is spread over shards; upload it with shards=1");
}

absl::StatusOr<Sampler> Sampler::Of(Sums& sums, const Likelihood& likelihood,
                                    const LikelihoodSums& integrals, uint32_t position,
                                    bool normalised) {
  const Part& part = likelihood.parts[position];
  if (!part.data || part.is_least_squares()) return CannotDraw("only a density has events");
  Sampler sampler(part, position);
  const Dataset& data = likelihood.datasets[part.data.value()];
  GW_ASSIGN_OR_RETURN(sampler.expected_, WeightSumOf(data));
  Sum density = integrals.Bind(part.binding, std::nullopt, 0);
  std::optional<double> integral = normalised ? std::optional(1.0) : std::nullopt;
  if (const Part* yield = YieldOf(likelihood, position)) {
    Sum sum = integrals.Bind(yield->binding, std::nullopt, 0);
    GW_RETURN_IF_ERROR(sums.TakeOne(sum));
    integral = sampler.expected_ = sum.totals.values[0];
    sampler.is_extended_ = true;
  }

  if (part.observables.empty()) {
    const std::vector<uint32_t> all = likelihood.SimulationsOf(part);
    if (!part.simulation && all.size() != 1) {
      return CannotDraw("the model has neither observables with ranges nor one simulation");
    }
    sampler.simulation_ = &likelihood.datasets[part.simulation.value_or(all[0])];
    sampler.is_binned_ = data.counts;
    GW_RETURN_IF_ERROR(sampler.ReadSimulation(sums, density));
  } else {
    sampler.space_ = {part.observables};
    if (IsConditional(*part.binding.kernel.kernel, part.observables)) {
      GW_ASSIGN_OR_RETURN(sampler.space_.source, Whole(data));
      if (!(sampler.space_.source->weight_sum > 0)) {
        return CannotDraw("there are no events to take the conditional columns from");
      }
    }
  }
  if (!(sampler.expected_ >= 0 && sampler.expected_ < RandomStream::kMostCount)) {
    return CannotDraw(absl::StrCat("the expected number of them is ", sampler.expected_));
  }
  if (!part.observables.empty() && (sampler.expected_ > 0 || !sampler.is_extended_)) {
    GW_ASSIGN_OR_RETURN(sampler.envelope_,
                        Envelope::Of(sums, std::move(density), sampler.space_, integral));
  }
  return sampler;
}

absl::Status Sampler::ReadSimulation(Sums& sums, const Sum& density) {
  GW_ASSIGN_OR_RETURN(space_.source, Whole(*simulation_));
  const runtime::Dataset& events = *space_.source;
  memory_ = std::make_shared<runtime::Reservation>(sums.memory());
  GW_RETURN_IF_ERROR(memory_->Resize(events.row_count, 3));  // One is for a draw to use.
  GW_ASSIGN_OR_RETURN(Matrix values, ValuesOn(sums, density, events));
  shares_ = std::move(values.entries);
  double greatest = 0;
  for (size_t k = 0; k < shares_.size(); ++k) {
    const double weight = events.weights ? events.weights->data()[k] : 1;
    shares_[k] = weight == 0 ? 0 : weight * shares_[k];
    if (shares_[k] < kInfinity) greatest = std::max(greatest, shares_[k]);
  }
  long double total = 0;
  starts_.reserve(shares_.size());
  for (size_t k = 0; k < shares_.size(); ++k) {
    if (!(shares_[k] >= -kRounding * greatest && shares_[k] < kInfinity)) {
      return CannotDraw(absl::StrCat("the weight times the intensity is ", shares_[k], " at ",
                                     events.NameRow(static_cast<int64_t>(k), 0)));
    }
    shares_[k] = std::max(shares_[k], 0.0);
    starts_.push_back(static_cast<double>(total += shares_[k]));
  }
  const auto whole = static_cast<double>(total);
  if (part_->form == v1::PART_FORM_EXTENDED) {
    expected_ = whole;
    is_extended_ = true;
  }
  if (!(whole < kInfinity) || (whole == 0 && !is_extended_)) {
    return CannotDraw(absl::StrCat("the model's sum over the simulation is ", whole));
  }
  for (size_t k = 0; k < shares_.size() && whole > 0; ++k) {
    shares_[k] /= whole;
    starts_[k] /= whole;
  }
  return absl::OkStatus();
}

absl::Status Sampler::CheckSimulationSize() const {
  if (simulation_ == nullptr || simulation_->exact) return absl::OkStatus();
  const double worth = 1 / Dot(shares_, shares_);
  if (expected_ <= worth) return absl::OkStatus();
  return CannotDraw(absl::StrFormat(
      "a toy has %.0f, and the simulation is worth only %.0f under this model; use a larger one",
      expected_, worth));
}

absl::StatusOr<runtime::Dataset> Sampler::AsCounts(double count, bool is_poisson,
                                                   RandomStream* random,
                                                   runtime::MemoryBudget::Share& budget) const {
  Vector counts(shares_.size());
  // From the last bin down, each takes its share of the events that are left.
  double left = count;
  for (size_t k = counts.size(); k-- > 0;) {
    counts[k] = count * shares_[k];
    if (random == nullptr) continue;
    counts[k] =
        is_poisson ? random->Poisson(counts[k]) : random->Binomial(left, shares_[k] / starts_[k]);
    left -= counts[k];
  }
  runtime::Dataset events = *space_.source;
  events.id.clear();
  GW_RETURN_IF_ERROR(SetWeights(events, counts, budget));
  return events;
}

Places Sampler::RowsWithReplacement(uint64_t count, RandomStream& random) const {
  Places places{.rows = std::vector<int64_t>(count)};
  for (int64_t& row : places.rows) {
    row = std::ranges::upper_bound(starts_, random.Uniform()) - starts_.begin();
  }
  return places;
}

// Even steps through the shuffled rows give each exactly its chance, and repeat one only if more
// than one event is expected of it.
absl::StatusOr<Places> Sampler::DistinctRows(uint64_t count, RandomStream& random) const {
  double pairs = 0;
  for (const double share : shares_) {
    const double mean = count * share, whole = std::floor(mean);
    pairs += whole * (2 * mean - whole - 1);
  }
  if (pairs > kMostRepeats * count) {
    return CannotDraw(absl::StrFormat(
        "the simulation is too small for %d of them, which would repeat its events: under this "
        "model it holds about %.0f that are distinct",
        count, 1 / std::ranges::max(shares_)));
  }
  std::vector<int64_t> order(shares_.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](int64_t row) { return shares_[row] == 0; });
  Shuffle(order, random);
  Places places;
  long double reached = random.Uniform();
  for (const int64_t row : order) {
    reached += static_cast<long double>(shares_[row]) * count;
    // The last makes up for any rounding.
    while (places.size() < count && (places.size() + 1 <= reached || row == order.back())) {
      places.rows.push_back(row);
    }
  }
  Shuffle(places.rows, random);
  return places;
}

absl::StatusOr<std::vector<std::optional<Places>>> Sampler::DrawOnDevice(
    Sums& sums, std::span<const v1::Draw* const> draws) const {
  if (!envelope_) return std::vector<std::optional<Places>>(draws.size());
  std::vector<std::pair<uint64_t, RandomStream>> wanted;
  wanted.reserve(draws.size());
  for (const v1::Draw* draw : draws) {
    RandomStream random(*draw, position_);
    const uint64_t size = SizeOfToy(expected_, is_extended_, random);
    wanted.emplace_back(size, random);
  }
  return envelope_->DrawOnDevice(sums, wanted);
}

absl::StatusOr<runtime::Dataset> Sampler::Events(Sums& sums, const Wanted& wanted,
                                                 runtime::MemoryBudget::Share& budget) const {
  const ir::Kernel* reader = wanted.all_columns ? nullptr : part_->binding.kernel.kernel.get();
  const bool is_poisson = is_extended_ && !wanted.count;
  double count = wanted.count ? static_cast<double>(*wanted.count) : expected_;
  if (!(count < RandomStream::kMostCount)) return CannotDraw("there would be too many");
  if (is_extended_ && expected_ == 0 && count > 0) return CannotDraw("the model expects none");
  const Places none{std::vector<Vector>(space_.observables.size())};

  if (wanted.draw == nullptr) {
    if (simulation_ != nullptr) return AsCounts(count, false, nullptr, budget);
    if (!envelope_) return space_.Events(none, reader, {}, budget);
    GW_ASSIGN_OR_RETURN(auto rule, envelope_->Rule(sums));
    auto& [nodes, weights] = rule;
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    if (!(total > 0 && total < kInfinity)) return CannotDraw("the density's integral was lost");
    for (double& weight : weights) weight = weight / total * count;
    return space_.Events(nodes, reader, weights, budget);
  }

  if (wanted.drawn != nullptr) return space_.Events(*wanted.drawn, reader, {}, budget);
  RandomStream random(*wanted.draw, position_);
  if (is_binned_ && !wanted.distinct) {
    return AsCounts(is_poisson ? count : std::round(count), is_poisson, &random, budget);
  }
  const uint64_t size = SizeOfToy(count, is_poisson, random);
  runtime::Reservation memory(budget);
  GW_RETURN_IF_ERROR(memory.Resize(size, space_.observables.size() + (space_.source ? 2 : 0)));
  absl::StatusOr<Places> places = none;
  if (envelope_) {
    places = envelope_->Draw(sums, size, random);
  } else if (size > 0) {
    places = wanted.distinct ? DistinctRows(size, random) : RowsWithReplacement(size, random);
  }
  GW_RETURN_IF_ERROR(places.status());
  return space_.Events(*places, reader, {}, budget);
}

}  // namespace gradwire::fit

// Asking for a likelihood's values and derivatives.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/parcels.h"
#include "client/cpp/relay.h"
#include "gradwire/likelihood.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

using internal::BadAnswer;
using internal::Description;

// How many numbers a point has, beside its value.
struct Sizes {
  uint64_t gradient, hessian;
};

// Each point is reckoned as all of its sums, which a server must find room for.
uint64_t PointsPerRequest(const Description& description, const Sizes& sizes) {
  const internal::Load room = internal::RoomOf(*description.cluster);
  const uint64_t sums = std::max<uint64_t>(description.sums_per_point, 1);
  uint64_t bytes = 1;
  for (const auto& kernel : description.kernels) bytes = std::max(bytes, kernel->bytes_per_point());
  bytes = std::max<uint64_t>(bytes, description.message.parameters_size() * sizeof(double));
  const uint64_t matrix_bytes = std::max<uint64_t>(sizes.hessian * sizeof(double), 1);
  return std::min({room.bytes / bytes, room.matrix_bytes / matrix_bytes, room.points}) / sums;
}

// Asks the server that has every shard or, if none has, turns the request into a relayed one.
absl::Status AskLeader(const Description& description, v1::EvaluateLikelihoodRequest& request,
                       v1::EvaluateLikelihoodResponse& response) {
  return description.cluster->Persist([&](const internal::Roster& roster) -> absl::Status {
    GW_ASSIGN_OR_RETURN(const auto holdings, internal::SettleShards(roster, description.shards));
    if (!holdings.empty() && internal::HomeOf(holdings) == nullptr) request.set_relayed(true);
    std::vector<const internal::Resource*> needs;
    NameHoldings(description, holdings, *request.mutable_queries(0)->mutable_likelihood(), needs);
    const internal::Connection& leader =
        holdings.empty() ? *roster.Live().front() : holdings.front()->replica();
    return leader.Retry(needs, [&] { return leader.Call(request, response); });
  });
}

absl::StatusOr<v1::LikelihoodValues> Ask(const Description& description,
                                         v1::EvaluateLikelihoodRequest request) {
  v1::EvaluateLikelihoodResponse response;
  while (true) {
    GW_RETURN_IF_ERROR(description.WithWholesNamed(AskLeader(description, request, response)));
    if (response.wanted().empty()) break;
    if (!request.relayed()) return BadAnswer("it wants sums of events that it has");
    internal::Relay relay(*description.cluster);
    relay.Add(description);
    GW_ASSIGN_OR_RETURN(auto sums, relay.Sum(response.wanted()));
    for (v1::TermResult& sum : sums) *request.add_relayed_sums() = std::move(sum);
  }
  if (response.answers_size() != 1) {
    return BadAnswer(absl::StrCat("it has ", response.answers_size(), " likelihoods, not 1"));
  }
  return std::move(*response.mutable_answers(0));
}

// A sample's data are at fault before its simulation, which matters if they are one dataset.
void AddFault(const Description& description, const v1::LikelihoodFault& fault,
              LikelihoodValue& value) {
  absl::StrAppend(&value.why_invalid, value.why_invalid.empty() ? "" : "; ",
                  description.WithWholesNamed(fault.message()));
  if (!fault.has_invalid()) return;
  const bool of_data = value.invalid_data.count == 0 && description.IsData(fault.dataset());
  (of_data ? value.invalid_data : value.invalid_mc) = {fault.invalid().count(),
                                                       fault.invalid().first_row()};
}

absl::Status Append(const Description& description, const v1::LikelihoodValues& answer,
                    uint64_t count, const Sizes& sizes, std::vector<LikelihoodValue>& values) {
  if (std::cmp_not_equal(answer.values_size(), count) ||
      std::cmp_not_equal(answer.gradients_size(), count * sizes.gradient) ||
      std::cmp_not_equal(answer.hessians_size(), count * sizes.hessian)) {
    return BadAnswer("a likelihood's values or derivatives have the wrong length");
  }
  const size_t first = values.size();
  for (uint64_t k = 0; k < count; ++k) {
    const auto row = [k](const auto& numbers, uint64_t size) {
      return std::vector<double>(numbers.begin() + k * size, numbers.begin() + (k + 1) * size);
    };
    values.push_back({.value = answer.values(k),
                      .gradient = row(answer.gradients(), sizes.gradient),
                      .hessian = row(answer.hessians(), sizes.hessian)});
  }
  for (const v1::LikelihoodFault& fault : answer.faults()) {
    if (fault.point() >= count) return BadAnswer("it finds fault with a point that was not sent");
    AddFault(description, fault, values[first + fault.point()]);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<LikelihoodValue>> Likelihood::EvaluateMany(
    const std::vector<Point>& points, const EvaluateOptions& options) const {
  bool find_faults = parts_->samples.empty();
  for (const internal::Sample& sample : parts_->samples) {
    find_faults |= !sample.skip_invalid_search;
    GW_RETURN_IF_ERROR(
        internal::Access::Of(sample.kernel).CheckUse({Summand::kLog, options.derivatives}));
  }
  GW_ASSIGN_OR_RETURN(const auto description, parts_->Describe());
  const uint64_t side = parameters().names().size();
  const Sizes sizes{options.derivatives == Derivatives::kNone ? 0 : side,
                    options.derivatives == Derivatives::kHessian ? side * side : 0};
  GW_ASSIGN_OR_RETURN(auto runs,
                      internal::ToMessages("likelihood", parameters(), points, options.fixed,
                                           PointsPerRequest(*description, sizes)));
  std::vector<LikelihoodValue> values;
  for (v1::Points& run : runs) {
    const uint64_t count = run.count();
    v1::EvaluateLikelihoodRequest request;
    v1::LikelihoodQuery& query = *request.add_queries();
    *query.mutable_likelihood() = description->message;
    *query.mutable_points() = std::move(run);
    query.set_derivatives(static_cast<v1::Derivatives>(options.derivatives));
    query.set_find_faults(find_faults);
    GW_ASSIGN_OR_RETURN(const auto answer, Ask(*description, std::move(request)));
    GW_RETURN_IF_ERROR(Append(*description, answer, count, sizes, values));
  }
  return values;
}

absl::StatusOr<LikelihoodValue> Likelihood::Evaluate(const Point& point,
                                                     const EvaluateOptions& options) const {
  GW_ASSIGN_OR_RETURN(auto values, EvaluateMany({point}, options));
  return std::move(values.front());
}

}  // namespace gradwire

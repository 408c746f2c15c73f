#include <chrono>
#include <deque>
#include <utility>
#include <vector>

#include "gradwire/status_macros.h"
#include "server/fit/inspection.h"
#include "server/fit/local_sums.h"
#include "server/fit/objective.h"
#include "server/fit/pseudo_data.h"
#include "server/fit/scheduler.h"
#include "server/fit/studies.h"
#include "server/runtime/work.h"
#include "server/service/calls.h"
#include "server/service/lookup.h"
#include "server/service/messages.h"
#include "server/service/relay.h"

namespace gradwire::service {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kProgressInterval(100);
constexpr size_t kResponseBytes = 1 << 20;  // Unless one outcome is longer.

absl::Status PastLimit(const char* whole, uint64_t count, const char* what, uint64_t limit,
                       const char* flag) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "the ", whole, " has ", count, " ", what, ", but the limit is ", limit, " (--", flag, ")"));
}

// Says which of several is at fault.
absl::Status Blame(const char* what, int position, int count, const absl::Status& status) {
  if (count == 1 || status.ok()) return status;
  return {status.code(), absl::StrCat(what, " ", position, ": ", status.message())};
}

// Of use only if the lookup's status is OK afterwards.
absl::StatusOr<fit::Likelihood> Read(const v1::Likelihood& message, bool relayed, Lookup& lookup) {
  const auto kernel = [&](const std::string& id) { return lookup.Kernel(id); };
  const auto dataset = [&](const v1::DatasetReference& reference) {
    return relayed ? nullptr : lookup.Dataset(reference);
  };
  return fit::ReadLikelihood(message, {kernel, dataset});
}

// One query of an EvaluateLikelihood call.
struct Asked {
  fit::Likelihood likelihood;
  fit::Objective objective{&likelihood};
  std::vector<fit::Local> locals;
};

fit::Want WantOf(const v1::LikelihoodQuery& query) {
  const v1::Derivatives derivatives = query.derivatives();
  if (query.noise()) return fit::Want::kNoise;
  if (derivatives == v1::DERIVATIVES_HESSIAN) return fit::Want::kExactHessian;
  return derivatives == v1::DERIVATIVES_GRADIENT ? fit::Want::kGradient : fit::Want::kValue;
}

absl::Status CheckPoints(const fit::Likelihood& likelihood, const backends::Points& points) {
  if (points.count == 0) return absl::InvalidArgumentError("there must be at least one point");
  if (points.free.size() == points.count * likelihood.free_count() &&
      points.fixed.size() == likelihood.fixed_values.size()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the likelihood has ", likelihood.free_count(), " free and ", likelihood.fixed_values.size(),
      " fixed parameters, but was given ", points.free.size(), " free values for ", points.count,
      " points, and ", points.fixed.size(), " fixed values"));
}

// A few bytes can ask for billions of numbers, so this is in floating point, which cannot wrap.
absl::Status ReserveAnswers(const v1::EvaluateLikelihoodRequest& request,
                            const std::deque<Asked>& asked, const runtime::CallLimits& limits,
                            runtime::Reservation& memory) {
  constexpr double kFaultBytes = 400, kResponseCopies = 2;
  double response = 0, working = 0;
  uint64_t points = 0;
  for (int k = 0; k < request.queries_size(); ++k) {
    const v1::LikelihoodQuery& query = request.queries(k);
    const int order = query.noise() ? 2 : fit::OrderOf(WantOf(query));
    const double count = query.points().count(), side = asked[k].likelihood.free_count();
    const double numbers = 1 + (order > 0 ? side : 0) + (order > 1 ? side * side : 0);
    response += count * (numbers * sizeof(double) + (query.find_faults() ? kFaultBytes : 0));
    working += fit::BytesToEvaluate(asked[k].likelihood, order, count);
    if (query.noise()) working += fit::BytesToAudit(asked[k].likelihood);
    points += query.points().count();
  }
  GW_RETURN_IF_ERROR(CheckPointCount(points, limits));
  GW_RETURN_IF_ERROR(CheckResultBytes(response, limits));
  return memory.ResizeBytes(working + kResponseCopies * response);
}

void WriteAnswer(const fit::Query& query, v1::LikelihoodValues& out) {
  for (uint32_t k = 0; k < query.points.size(); ++k) {
    const fit::Local& local = *query.points[k];
    if (query.want == fit::Want::kNoise) {
      fit::Vector noise = local.audit ? local.audit->noise.entries : fit::Vector();
      noise.resize(local.point.size() * local.point.size(), local.valid() ? 0 : fit::kNaN);
      out.mutable_noise()->Add(noise.begin(), noise.end());
    }
    out.add_values(local.value);
    out.mutable_gradients()->Add(local.gradient.begin(), local.gradient.end());
    out.mutable_hessians()->Add(local.hessian.entries.begin(), local.hessian.entries.end());
    for (const fit::Fault& fault : local.faults) {
      v1::LikelihoodFault& written = *out.add_faults();
      written.set_point(k);
      written.set_message(fault.message);
      if (fault.rows.count == 0) continue;
      written.mutable_invalid()->set_count(fault.rows.count);
      written.mutable_invalid()->set_first_row(fault.rows.first_row);
      written.set_dataset(fault.dataset);
    }
  }
}

// A relayed request is run again from the start each time, on the results that it has brought.
absl::Status Evaluate(const Call& call, const v1::EvaluateLikelihoodRequest& request,
                      std::span<fit::Likelihood* const> to_inspect, std::span<fit::Query> queries,
                      v1::EvaluateLikelihoodResponse& response) {
  const runtime::Work work(call.runtime.backend, call.caller);
  const auto run = [&](fit::Sums& sums) -> absl::Status {
    GW_RETURN_IF_ERROR(fit::Inspect(sums, to_inspect));
    return fit::Evaluate(sums, queries);
  };
  if (!request.relayed()) {
    fit::LocalSums sums(call.runtime, work.caller());
    return run(sums);
  }
  auto next = request.relayed_sums().begin();
  const auto fetch = [&](RelayedSums::Terms& terms) -> absl::StatusOr<v1::RelayedSums> {
    v1::RelayedSums answer;
    if (request.relayed_sums().end() - next < terms.size()) {
      response.mutable_wanted()->Swap(&terms);
      return absl::AbortedError("more sums are wanted");
    }
    for (int k = 0; k < terms.size(); ++k) *answer.add_results() = *next++;
    return answer;
  };
  RelayedSums sums(call.runtime, work.caller(), fetch);
  const absl::Status status = run(sums);
  if (!absl::IsAborted(status)) GW_RETURN_IF_ERROR(status);
  if (next == request.relayed_sums().end()) return absl::OkStatus();
  return absl::InvalidArgumentError("relayed_sums does not match the terms that were wanted");
}

absl::Status Answer(const Call& call, const v1::EvaluateLikelihoodRequest& request,
                    v1::EvaluateLikelihoodResponse& response, runtime::Reservation& memory) {
  const runtime::CallLimits& limits = call.runtime.call_limits;
  const int count = request.queries_size();
  if (count == 0) return absl::InvalidArgumentError("the request has no queries");
  if (!request.relayed() && !request.relayed_sums().empty()) {
    return absl::InvalidArgumentError("the request has relayed_sums, but is not relayed");
  }
  if (std::cmp_greater(count, limits.terms)) {
    return PastLimit("request", count, "queries", limits.terms, "max_terms");
  }
  Lookup lookup(call.runtime, call.caller);
  std::deque<Asked> asked;
  for (int k = 0; k < count; ++k) {
    const v1::LikelihoodQuery& query = request.queries(k);
    GW_RETURN_IF_ERROR(call.caller.cancellation.Check());
    auto likelihood = Read(query.likelihood(), request.relayed(), lookup);
    GW_RETURN_IF_ERROR(Blame("query", k, count, likelihood.status()));
    GW_RETURN_IF_ERROR(
        Blame("query", k, count, CheckPoints(*likelihood, ReadPoints(query.points()))));
    if (query.noise() && query.derivatives() != v1::DERIVATIVES_GRADIENT) {
      return Blame("query", k, count,
                   absl::InvalidArgumentError("the noise comes only with the gradient"));
    }
    asked.emplace_back().likelihood = *std::move(likelihood);
  }
  GW_RETURN_IF_ERROR(lookup.status());
  GW_RETURN_IF_ERROR(ReserveAnswers(request, asked, limits, memory));

  std::vector<fit::Query> queries;
  std::vector<fit::Likelihood*> to_inspect;
  for (int k = 0; k < count; ++k) {
    const v1::LikelihoodQuery& sent = request.queries(k);
    const backends::Points points = ReadPoints(sent.points());
    asked[k].objective.fixed.assign(points.fixed.begin(), points.fixed.end());
    asked[k].locals.resize(points.count);
    if (sent.noise()) to_inspect.push_back(&asked[k].likelihood);
    queries.push_back({&asked[k].objective, WantOf(sent), sent.find_faults()});
    for (size_t p = 0; p < points.count; ++p) {
      asked[k].locals[p].point.assign(points[p].free.begin(), points[p].free.end());
      queries.back().points.push_back(&asked[k].locals[p]);
    }
  }
  GW_RETURN_IF_ERROR(Evaluate(call, request, to_inspect, queries, response));
  for (int k = 0; k < count && response.wanted().empty(); ++k) {
    GW_RETURN_IF_ERROR(Blame("query", k, count, queries[k].refusal));
    WriteAnswer(queries[k], *response.add_answers());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<fit::Likelihood>> ReadHeader(const Call& call,
                                                        const v1::FitHeader& header) {
  const runtime::CallLimits& limits = call.runtime.call_limits;
  const int count = header.likelihoods_size(), tasks = header.tasks_size();
  if (count == 0) return absl::InvalidArgumentError("the header has no likelihoods");
  if (tasks == 0) return absl::InvalidArgumentError("the header has no tasks");
  if (std::cmp_greater(std::max(count, tasks), limits.fits)) {
    return PastLimit("call", std::max(count, tasks), "fits", limits.fits, "max_fits");
  }
  Lookup lookup(call.runtime, call.caller);
  std::vector<fit::Likelihood> likelihoods;
  for (int k = 0; k < count; ++k) {
    GW_RETURN_IF_ERROR(call.caller.cancellation.Check());
    auto likelihood = Read(header.likelihoods(k), header.relayed(), lookup);
    GW_RETURN_IF_ERROR(Blame("likelihood", k, count, likelihood.status()));
    if (const size_t size = likelihood->free_count(); size > limits.fit_parameters) {
      return PastLimit("likelihood", size, "free parameters", limits.fit_parameters,
                       "max_fit_parameters");
    }
    likelihoods.push_back(*std::move(likelihood));
  }
  for (int k = 0; k < tasks; ++k) {
    const v1::FitTask& task = header.tasks(k);
    GW_RETURN_IF_ERROR(
        Blame("task", k, tasks,
              task.likelihood() < likelihoods.size()
                  ? fit::CheckTask(likelihoods[task.likelihood()], task)
                  : absl::InvalidArgumentError(absl::StrCat(
                        "it names likelihood ", task.likelihood(), ", but there are ", count))));
  }
  for (int k = 0; k < tasks; ++k) {
    const v1::FitTask& task = header.tasks(k);
    if (task.has_pseudo_data()) {
      GW_RETURN_IF_ERROR(Blame("task", k, tasks, fit::CheckPseudoData(likelihoods, task)));
    }
  }
  GW_RETURN_IF_ERROR(lookup.status());
  return likelihoods;
}

// Asks the client for the results of some terms, and waits for them.
absl::StatusOr<v1::RelayedSums> Fetch(FitStream& stream, RelayedSums::Terms& terms,
                                      uint64_t steps) {
  const int count = terms.size();
  v1::FitResponse question;
  question.set_steps(steps);
  question.mutable_wanted()->Swap(&terms);
  GW_RETURN_IF_ERROR(stream.Write(question));
  v1::RelayedSums answer;
  while (answer.results_size() < count && answer.failure_code() == 0) {
    v1::FitRequest request;
    GW_ASSIGN_OR_RETURN(const bool more, stream.Read(request));
    if (!more || !request.has_sums()) {
      return absl::InvalidArgumentError("the call did not answer the terms that were wanted");
    }
    answer.MergeFrom(request.sums());
  }
  if (answer.results_size() <= count) return answer;
  return absl::InvalidArgumentError(absl::StrCat("the call has ", answer.results_size(),
                                                 " relayed results for ", count, " terms"));
}

absl::Status InspectAll(const Call& call, const fit::Scheduler::MakeSums& relay,
                        std::span<fit::Likelihood> likelihoods) {
  const runtime::Work work(call.runtime.backend, call.caller);
  const std::unique_ptr<fit::Sums> sums =
      relay ? relay(work.caller()) : std::make_unique<fit::LocalSums>(call.runtime, work.caller());
  std::vector<fit::Likelihood*> all;
  for (fit::Likelihood& likelihood : likelihoods) all.push_back(&likelihood);
  return fit::Inspect(*sums, all);
}

absl::Status WriteOutcomes(FitStream& stream, std::vector<v1::FitOutcome> outcomes, uint64_t steps,
                           bool ends_call) {
  v1::FitResponse response;
  response.set_steps(steps);
  size_t bytes = 0;
  for (v1::FitOutcome& outcome : outcomes) {
    bytes += outcome.ByteSizeLong();
    if (bytes > kResponseBytes && !response.outcomes().empty()) {
      GW_RETURN_IF_ERROR(stream.Write(response));
      response.clear_outcomes();
      bytes = outcome.ByteSizeLong();
    }
    *response.add_outcomes() = std::move(outcome);
  }
  return ends_call ? stream.WriteLast(response) : stream.Write(response);
}

}  // namespace

absl::Status Handle(const Call& call, LikelihoodStream& stream) {
  v1::EvaluateLikelihoodRequest request;
  GW_ASSIGN_OR_RETURN(const bool sent, stream.Read(request));
  if (!sent) return absl::InvalidArgumentError("the call has no request");
  // Until the client has taken the response.
  runtime::Reservation memory(call.runtime.call_memory.Of(call.caller.tenant));
  v1::EvaluateLikelihoodResponse response;
  GW_RETURN_IF_ERROR(Answer(call, request, response, memory));
  return stream.WriteLast(response);
}

absl::Status Handle(const Call& call, FitStream& stream) {
  v1::FitRequest first;
  GW_ASSIGN_OR_RETURN(const bool sent, stream.Read(first));
  if (!sent || !first.has_header()) {
    return absl::InvalidArgumentError("the call must begin with a header");
  }
  const v1::FitHeader& header = first.header();
  GW_ASSIGN_OR_RETURN(std::vector<fit::Likelihood> likelihoods, ReadHeader(call, header));

  uint64_t steps = 0;
  fit::Scheduler::MakeSums relay;
  if (header.relayed()) {
    relay = [&](const runtime::Caller& caller) {
      return std::make_unique<RelayedSums>(
          call.runtime, caller, [&](auto& terms) { return Fetch(stream, terms, steps); });
    };
  }
  GW_RETURN_IF_ERROR(InspectAll(call, relay, likelihoods));
  fit::Scheduler scheduler(call.runtime, call.caller, likelihoods, header.tasks(), relay);
  GW_RETURN_IF_ERROR(scheduler.Reserve());

  // A server that is draining ends the fits that have begun. The client takes the rest elsewhere.
  absl::Status closed;
  size_t left = header.tasks_size();
  for (Clock::time_point reported = Clock::now(); !scheduler.done();) {
    GW_ASSIGN_OR_RETURN(std::vector<v1::FitOutcome> outcomes, scheduler.RunSlice());
    steps = scheduler.steps();
    left -= outcomes.size();
    if (!outcomes.empty() ||
        (header.report_progress() && Clock::now() - reported >= kProgressInterval)) {
      GW_RETURN_IF_ERROR(WriteOutcomes(stream, std::move(outcomes), steps, left == 0));
      reported = Clock::now();
    }
    if (left == 0) return absl::OkStatus();
    closed = stream.CheckOpen();
    if (!absl::IsUnavailable(closed)) GW_RETURN_IF_ERROR(closed);
    if (!closed.ok()) scheduler.StopAdmitting();
  }
  return closed;
}

}  // namespace gradwire::service

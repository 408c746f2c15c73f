#include "server/backends/cuda/drawing.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace gradwire::backends::cuda {
namespace {

// One thread goes through a sample's candidates, and nothing can stop it meanwhile.
constexpr double kMostCandidates = 256 << 10;

// As rejection.cuh reads them.
std::vector<uint64_t> Histograms(const Draws& draws) {
  std::vector<uint64_t> words;
  for (const Draws::Axis& axis : draws.axes) {
    words.insert(words.end(), {axis.lows.size(), axis.guide.size()});
    using Reals = std::span<const double>;
    for (const Reals reals :
         {Reals(axis.lows), Reals(axis.highs), Reals(axis.sparseness), axis.starts}) {
      for (const double real : reals) words.push_back(std::bit_cast<uint64_t>(real));
    }
    words.insert(words.end(), axis.guide.begin(), axis.guide.end());
  }
  return words;
}

// Some of the samples, each with room for `longest` events out of so many candidates.
struct Batch {
  uint64_t places() const { return samples.size() * candidates; }
  uint64_t words_a_sample() const { return 1 + draws.axes.size() * longest; }

  // The candidates' values are the inputs, their ratios and thresholds take the place of stored
  // columns, and the accepted values that of partial sums.
  Needs needs() const {
    const auto count = static_cast<int64_t>(places());
    return {.inputs = std::ssize(draws.axes) * count,
            .stored = 2 * count,
            .out = count,
            .partials = static_cast<int64_t>(samples.size() * words_a_sample())};
  }

  const Draws& draws;
  std::span<Draws::Sample> samples;
  uint64_t longest, candidates;
};

absl::Status Queue(const Batch& batch, const Loops& loops, Workspace& work) {
  const Draws& draws = batch.draws;
  std::vector<uint64_t> words = Histograms(draws);
  const size_t first_record = words.size();
  for (const Draws::Sample& sample : batch.samples) {
    words.push_back(sample.count);
    words.insert(words.end(), sample.state.begin(), sample.state.end());
  }
  GW_RETURN_IF_ERROR(work.Fill(work.jobs, std::move(words)));
  std::vector<CUdeviceptr> columns;
  columns.reserve(draws.inputs.size());
  for (const size_t axis : draws.inputs) columns.push_back(work.inputs.at(axis * batch.places()));
  GW_RETURN_IF_ERROR(work.Fill(work.columns, std::move(columns)));

  const Actual samples{"samples", Role::kDimension, batch.samples.size()};
  const Actual candidates{"candidates", Role::kDimension, batch.candidates};
  const Actual axes{"axes", Role::kDimension, draws.axes.size()};
  const Actual records{"records", Role::kInput, work.jobs.at(first_record)};
  const CUdeviceptr ratios = work.stored.at(), thresholds = work.stored.at(batch.places());
  GW_ASSIGN_OR_RETURN(Words proposing,
                      PackArguments(kProposeFormals, {samples,
                                                      candidates,
                                                      axes,
                                                      records,
                                                      {"histograms", Role::kInput, work.jobs.at()},
                                                      {"values", Role::kOutput, work.inputs.at()},
                                                      {"ratios", Role::kOutput, ratios},
                                                      {"thresholds", Role::kOutput, thresholds}}));
  GW_ASSIGN_OR_RETURN(
      Words accepting,
      PackArguments(kAcceptFormals,
                    {samples,
                     candidates,
                     axes,
                     {"longest", Role::kDimension, batch.longest},
                     {"height", Role::kDimension, std::bit_cast<uint64_t>(draws.height)},
                     {"integral", Role::kDimension, std::bit_cast<uint64_t>(draws.integral)},
                     records,
                     {"values", Role::kInput, work.inputs.at()},
                     {"ratios", Role::kInput, ratios},
                     {"thresholds", Role::kInput, thresholds},
                     {"densities", Role::kInput, work.out.at()},
                     {"out", Role::kOutput, work.partials.at()}}));
  const int64_t blocks = CeilDiv(std::ssize(batch.samples), kThreadsPerBlock);
  GW_RETURN_IF_ERROR(work.stream.Launch(loops.propose(), 1, blocks, proposing));
  const Chunk chunk{static_cast<int64_t>(batch.places()), work.columns.at()};
  GW_RETURN_IF_ERROR(loops.Write(Sink::kResults, chunk, work.uniforms.at(), work.out.at(), work));
  return work.stream.Launch(loops.accept(), 1, blocks, accepting);
}

absl::Status Run(const Batch& batch, const Loops& loops, const std::vector<double>& uniforms,
                 DeviceMemory& memory, const Cancellation& cancellation) {
  Needs needs = batch.needs();
  needs.scratch = loops.NeedsOf(needs.out, 0).scratch;
  std::vector<double> out(needs.partials);  // It must outlast the loan, whose end waits for it.
  Loans loans;
  GW_RETURN_IF_ERROR(memory.Lend(needs, 1, cancellation, loans));
  Workspace& work = *loans[0];
  GW_RETURN_IF_ERROR(work.Fill(work.uniforms, uniforms));
  GW_RETURN_IF_ERROR(work.stream.Clear(work.partials.at(), out.size()));
  GW_RETURN_IF_ERROR(Queue(batch, loops, work));
  GW_RETURN_IF_ERROR(work.stream.Download(out.data(), work.partials.at(), out.size()));
  GW_RETURN_IF_ERROR(work.Finish());

  for (size_t k = 0; k < batch.samples.size(); ++k) {
    const double* own = &out[k * batch.words_a_sample()];
    if (*own++ != 1) continue;
    auto& values = batch.samples[k].values.emplace();
    for (size_t axis = 0; axis < batch.draws.axes.size(); ++axis, own += batch.longest) {
      values.emplace_back(own, own + batch.samples[k].count);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status DrawSamples(Draws& draws, const Loops& loops, const std::vector<double>& uniforms,
                         DeviceMemory& memory, const Cancellation& cancellation) {
  if (draws.samples.empty()) return absl::OkStatus();
  const uint64_t longest = std::ranges::max(draws.samples, {}, &Draws::Sample::count).count;
  // Enough for all but the unluckiest sample, which is left to the host.
  const double candidates = (longest + 6 * std::sqrt(longest)) * draws.height / draws.integral + 32;
  if (!(candidates <= kMostCandidates)) return absl::OkStatus();

  Batch batch{draws, std::span(draws.samples).first(1), longest, static_cast<uint64_t>(candidates)};
  const size_t most = std::min(memory.call_words() / batch.needs().Total(),
                               loops.MostEvents(Sink::kResults) / batch.needs().out);
  for (std::span rest(draws.samples); most > 0 && !rest.empty();
       rest = rest.subspan(batch.samples.size())) {
    GW_RETURN_IF_ERROR(cancellation.Check());
    batch.samples = rest.first(std::min(most, rest.size()));
    GW_RETURN_IF_ERROR(Run(batch, loops, uniforms, memory, cancellation));
  }
  return absl::OkStatus();
}

}  // namespace gradwire::backends::cuda

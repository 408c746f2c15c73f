#include "server/fit/inspection.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"
#include "server/fit/repeats.h"
#include "server/fit/survey.h"

namespace gradwire::fit {
namespace {

using Columns = std::set<std::string>;

// Fewer rows are evenly spaced by chance.
constexpr uint64_t kLeastBins = 8;
// Uneven bins are known by being few and in order, with weights well above 1.
constexpr uint64_t kMostUnevenBins = 1000;
constexpr double kHeavy = 1.5;

// How far data may lie beyond a simulation. A rule's outermost point is within a gap of its edge,
// though a mesh may miss the tip of its region by more. A random sample stops short of a sharp edge
// by over four times the span of its ten outermost values only once in 1e7.
constexpr double kGaps = 1.1, kGapsOfMesh = 1.5, kShareOfMesh = 0.02, kSpans = 4;
// If those ten span more than this part of the range, the sample thins out and has no edge.
constexpr double kSharpEdge = 0.05;

void AddColumns(const Binding& binding, Columns& columns) {
  for (const ir::Input& input : binding.kernel.kernel->inputs()) {
    if (!ir::IsSupplied(input.name)) columns.insert(input.name);
  }
}

const v1::ColumnEnds* EndsOf(const WantedSurvey& wanted, const std::string& name) {
  const auto& names = wanted.request.columns();
  const auto found = std::lower_bound(names.begin(), names.end(), name);
  if (found == names.end() || *found != name) return nullptr;
  const v1::ColumnEnds& ends = wanted.found.ends(found - names.begin());
  return ends.lowest().empty() || ends.highest().empty() ? nullptr : &ends;
}

const google::protobuf::RepeatedField<double>& Side(const v1::ColumnEnds& ends, int side) {
  return side < 0 ? ends.lowest() : ends.highest();
}

// Whether the simulation may be of a region that holds the data, on one side of one column.
bool Covers(const WantedSurvey& simulation, const v1::ColumnEnds& own, const v1::ColumnEnds& data,
            int side) {
  const auto& outermost = Side(own, side);
  const int last = outermost.size() - 1;
  if (last == 0) return true;  // A constant stands in for a column that the sum does not vary.
  const double span = side * (outermost[0] - outermost[last]);
  const double range = *own.highest().rbegin() - *own.lowest().rbegin();  // Without its tails.
  const bool exact = simulation.dataset->exact;
  double margin = exact ? kGaps * span / last : kSpans * span;
  if (exact && simulation.request.columns_size() > 1) {
    margin = std::max(kGapsOfMesh * span / last, kShareOfMesh * range);
  }
  const bool has_edge = exact || span <= kSharpEdge * range;
  const auto& theirs = Side(data, side);
  return side * (theirs[has_edge ? 0 : theirs.size() - 1] - outermost[0]) <= margin;
}

// Whether some term that the kernel adds up reads no integral, and so is normalised by other means.
bool HasTermWithoutIntegral(const Likelihood& likelihood, const Binding& binding) {
  const ir::Kernel& kernel = *binding.kernel.kernel;
  std::vector<bool> reads;
  for (const ir::Value& value : kernel.values()) {
    const auto of = [&](ir::ValueId id) { return reads[id]; };
    if (value.op == ir::Op::kParameter) {
      const uint32_t variable = likelihood.VariableOf(binding, kernel.parameters()[value.index()]);
      reads.push_back(variable >= likelihood.free_count() && variable < likelihood.varying_count());
    } else {
      reads.push_back(value.op == ir::Op::kAdd ? std::ranges::all_of(value.operands, of)
                                               : std::ranges::any_of(value.operands, of));
    }
  }
  return !reads[kernel.root()];
}

// Whether each row of the data is a row of the simulation, which has none twice. So it is with the
// bins of a histogram and the points at which its model is normalised.
bool LiesOn(const WantedSurvey& data, const WantedSurvey& simulation) {
  const auto &theirs = data.found.value_sketch(), &own = simulation.found.value_sketch();
  if (theirs.empty() || own.empty() || std::ranges::adjacent_find(own) != own.end()) return false;
  const bool is_whole = own.size() < static_cast<int>(simulation.request.sketch_size());
  const auto end = is_whole ? theirs.end() : std::ranges::upper_bound(theirs, *own.rbegin());
  return end != theirs.begin() && std::includes(own.begin(), own.end(), theirs.begin(), end);
}

// Shorter for a likelihood of very many datasets. It then finds only larger overlaps.
uint32_t SketchSizeFor(const Likelihood& likelihood) {
  constexpr size_t kEntriesInAll = 64 * kMostSketchSize, kLeast = 16;
  const size_t sums = likelihood.parts.size() + likelihood.datasets.size();
  return std::clamp<size_t>(kEntriesInAll / sums, kLeast, kMostSketchSize);
}

double BytesToInspect(const Likelihood& likelihood) {
  constexpr double kBytesAColumn = 1024, kBytesAnEntry = 200;
  double columns = 0;
  for (const Part& part : likelihood.parts) columns += part.binding.kernel.kernel->inputs().size();
  for (const Integral& each : likelihood.integrals)
    columns += each.binding.kernel.kernel->inputs().size();
  const double sketches = likelihood.parts.size() + likelihood.datasets.size();
  return kBytesAColumn * columns + kBytesAnEntry * sketches * SketchSizeFor(likelihood);
}

class Inspection {
 public:
  explicit Inspection(Likelihood& likelihood) : likelihood_(likelihood) {
    AskOfSimulations();
    AskOfData();
  }

  void ListWanted(std::vector<WantedSurvey*>& all) {
    for (auto& [position, wanted] : simulations_) all.push_back(&wanted);
    for (auto& [position, wanted] : data_) all.push_back(&wanted);
  }

  void Conclude() {
    JudgeSimulations();
    absl::Status& refusal = likelihood_.refusal;
    std::vector<SketchedPart> sketched;
    for (const auto& [part, wanted] : data_) {
      refusal.Update(CheckWeights(likelihood_.parts[part], wanted));
      if (likelihood_.beyond_simulation.empty()) FindDataBeyond(likelihood_.parts[part], wanted);
      if (groups_.contains(part)) sketched.push_back({part, groups_.at(part), &wanted.found});
    }
    refusal.Update(CheckForRepeatedEvents(likelihood_, sketched));
    refusal.Update(CheckForRepeatedConstraints(likelihood_));
  }

 private:
  void AskOfSimulations() {
    std::map<uint32_t, Columns> read;
    for (const Integral& integral : likelihood_.integrals) {
      if (!likelihood_.datasets[integral.dataset].is_simulation) continue;
      AddColumns(integral.binding, read[integral.dataset]);
    }
    for (const Part& part : likelihood_.parts) {
      if (part.simulation) AddColumns(part.binding, read[*part.simulation]);
    }
    std::map<uint64_t, int> of_origin;
    for (const auto& [position, columns] : read) ++of_origin[likelihood_.datasets[position].origin];
    for (const auto& [position, columns] : read) {
      const Dataset& dataset = likelihood_.datasets[position];
      WantedSurvey& wanted = simulations_[position] = {&dataset};
      for (const std::string& name : columns) wanted.request.add_columns(name);
      wanted.request.set_spacing(!dataset.said_exact && !dataset.counts);
      wanted.request.set_ends(true);
      if (of_origin[dataset.origin] > 1) wanted.request.set_sketch_size(SketchSizeFor(likelihood_));
    }
  }

  void AskOfData() {
    std::map<Columns, std::vector<uint32_t>> readers;
    for (uint32_t p = 0; p < likelihood_.parts.size(); ++p) {
      if (!likelihood_.parts[p].data) continue;
      Columns columns;
      AddColumns(likelihood_.parts[p].binding, columns);
      readers[columns].push_back(p);
    }
    for (const auto& [columns, parts] : readers) {
      for (const uint32_t p : parts) {
        const Part& part = likelihood_.parts[p];
        WantedSurvey wanted{&likelihood_.datasets[*part.data]};
        v1::SurveyRequest& request = wanted.request;
        const bool may_be_bins = part.simulation && wanted.dataset->weighted;
        if (may_be_bins)
          simulations_.at(*part.simulation).request.set_sketch_size(SketchSizeFor(likelihood_));
        if (parts.size() > 1 || may_be_bins) request.set_sketch_size(SketchSizeFor(likelihood_));
        request.set_spacing(parts.size() > 1 || MustJudgeWeights(part));
        request.set_ends(!part.is_least_squares() && !likelihood_.SimulationsOf(part).empty());
        if (!request.spacing() && !request.ends()) continue;
        for (const std::string& name : columns) request.add_columns(name);
        data_[p] = std::move(wanted);
        if (parts.size() > 1) groups_[p] = parts.front();
      }
    }
  }

  bool MustJudgeWeights(const Part& part) const {
    return likelihood_.errors == v1::ERROR_METHOD_UNSPECIFIED && likelihood_.HasEventWeights(part);
  }

  bool LiesOnItsSimulation(const Part& part, const WantedSurvey& data) const {
    return part.simulation && data.dataset->weighted &&
           LiesOn(data, simulations_.at(*part.simulation));
  }

  void JudgeSimulations() {
    std::map<std::pair<uint64_t, uint64_t>, Dataset*> owners;  // By origin and hash of a row.
    std::set<uint32_t> of_bins;
    for (const auto& [p, wanted] : data_) {
      const Part& part = likelihood_.parts[p];
      if (!likelihood_.TakesSandwich(part) && LiesOnItsSimulation(part, wanted)) {
        of_bins.insert(*part.simulation);
      }
    }
    for (const auto& [position, wanted] : simulations_) {
      Dataset& dataset = likelihood_.datasets[position];
      const bool is_rule = wanted.found.even() || (of_bins.contains(position) && !dataset.counts);
      dataset.exact = dataset.said_exact.value_or(is_rule);
      dataset.rows = wanted.rows;
      if (dataset.exact) continue;
      for (const uint64_t hash : wanted.found.row_sketch()) {
        Dataset* owner = owners.try_emplace({dataset.origin, hash}, &dataset).first->second;
        if (owner != &dataset) owner->overlaps = dataset.overlaps = true;
      }
    }
  }

  absl::Status CheckWeights(const Part& part, const WantedSurvey& wanted) const {
    const v1::Survey& found = wanted.found;
    // Weights of 0 and 1 mean the same either way.
    if (!MustJudgeWeights(part) || (found.whole_weights() && found.largest_weight() <= 1)) {
      return absl::OkStatus();
    }
    const bool heavy = found.weight_squares() > kHeavy * kHeavy * wanted.rows;
    const char* sign = nullptr;
    if (found.even() && wanted.rows >= kLeastBins) {
      sign = "the weighted data lie on a grid, as a histogram does";
    } else if (found.whole_weights()) {
      sign = "the data's weights are all whole numbers";
    } else if (found.ordered() && heavy && wanted.rows <= kMostUnevenBins) {
      sign = "the weighted data are few and in order, as a histogram's bins are";
    } else if (LiesOnItsSimulation(part, wanted)) {
      sign = "the weighted data are the rows of the simulation, as an Asimov dataset's are";
    }
    if (sign == nullptr) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        sign,
        ", and the errors depend on what they mean: if each is a count of events, upload them as "
        "counts= or fit with errors=\"hessian\"; if each is one event's weight, fit with "
        "errors=\"sandwich\""));
  }

  void FindDataBeyond(const Part& part, const WantedSurvey& data) {
    const std::vector<uint32_t> simulations = likelihood_.SimulationsOf(part);
    // A rule may be for one narrow component alone.
    const auto is_exact = [&](uint32_t position) { return likelihood_.datasets[position].exact; };
    if (!part.simulation && std::ranges::all_of(simulations, is_exact) &&
        HasTermWithoutIntegral(likelihood_, part.binding)) {
      return;
    }
    for (const std::string& name : data.request.columns()) {
      const v1::ColumnEnds* theirs = EndsOf(data, name);
      for (int side = -1; side <= 1 && theirs != nullptr; side += 2) {
        bool covered = false;
        double furthest = -kInfinity;
        for (const uint32_t position : simulations) {
          const WantedSurvey& simulation = simulations_.at(position);
          const v1::ColumnEnds* own = EndsOf(simulation, name);
          if (own == nullptr) continue;
          covered |= Covers(simulation, *own, *theirs, side);
          furthest = std::max(furthest, side * Side(*own, side)[0]);
        }
        if (covered || furthest == -kInfinity) continue;
        const uint64_t row = side < 0 ? theirs->lowest_row() : theirs->highest_row();
        likelihood_.beyond_simulation = absl::StrFormat(
            "the data lie beyond the simulation that normalises them: column %s reaches %.6g at "
            "%s, but only %.6g in the simulation; apply the same cuts to both",
            ir::Quoted(name), Side(*theirs, side)[0], data.dataset->NameRow(row), side * furthest);
        return;
      }
    }
  }

  Likelihood& likelihood_;
  std::map<uint32_t, WantedSurvey> simulations_;  // By dataset.
  std::map<uint32_t, WantedSurvey> data_;         // By part.
  std::map<uint32_t, uint32_t> groups_;  // By part, the first of several that read its columns.
};

}  // namespace

absl::Status Inspect(Sums& sums, std::span<Likelihood* const> likelihoods) {
  // Their surveys are held together, so a call of very many takes a few rounds.
  constexpr double kShareOfMemory = 1.0 / 16;
  runtime::Reservation memory(sums.memory());
  while (!likelihoods.empty()) {
    std::deque<Inspection> inspections;
    std::vector<WantedSurvey*> wanted;
    for (double bytes = 0; !likelihoods.empty(); likelihoods = likelihoods.subspan(1)) {
      bytes += BytesToInspect(*likelihoods.front());
      if (!inspections.empty() && bytes > kShareOfMemory * memory.share().capacity()) break;
      GW_RETURN_IF_ERROR(memory.ResizeBytes(bytes));
      GW_RETURN_IF_ERROR(sums.CheckCancelled());
      inspections.emplace_back(*likelihoods.front()).ListWanted(wanted);
    }
    GW_RETURN_IF_ERROR(sums.Survey(wanted));
    for (Inspection& inspection : inspections) {
      GW_RETURN_IF_ERROR(sums.CheckCancelled());
      inspection.Conclude();
    }
  }
  return absl::OkStatus();
}

}  // namespace gradwire::fit

#include "server/fit/likelihood.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire::fit {
namespace {

template <typename... Pieces>
absl::Status Malformed(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

absl::Status Within(const char* what, int position, const absl::Status& status) {
  return status.ok() ? status : Malformed(what, " ", position, ": ", status.message());
}

absl::Status CheckSettings(const Parameter& parameter) {
  const auto refuse = [&](const char* rule) {
    return Malformed("parameter ", parameter.Quoted(), ": ", rule);
  };
  const Range bounds = parameter.bounds;
  if (!(bounds.low < bounds.high)) return refuse("the lower bound must be below the upper one");
  if (parameter.periodic && !std::isfinite(bounds.width())) {
    return refuse("a periodic parameter needs both bounds");
  }
  if (const auto range = parameter.start_range;
      range && !(range->width() >= 0 && std::isfinite(range->width()) &&
                 bounds.Contains(range->low) && bounds.Contains(range->high))) {
    return refuse("start_range must be finite, rising and within the bounds");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Observable>> ReadObservables(const v1::LikelihoodPart& part) {
  constexpr int kMostObservables = 256, kMostRanges = 1024;
  if (!part.observables().empty() && part.form() != v1::PART_FORM_DENSITY) {
    return Malformed("only a density has observables");
  }
  if (part.observables_size() > kMostObservables) {
    return Malformed("it has over ", kMostObservables, " observables");
  }
  std::vector<Observable> all;
  std::set<std::string> names;
  for (const v1::Observable& sent : part.observables()) {
    const auto& ends = sent.ends();
    const std::string name = "observable " + ir::Quoted(sent.column());
    GW_RETURN_IF_ERROR(ir::CheckSchema({sent.column(), ir::Kind::Real(), ir::Encoding::kFloat64}));
    if (!names.insert(sent.column()).second) return Malformed(name, " is listed twice");
    if (ends.empty() || ends.size() % 2 != 0 || ends.size() > 2 * kMostRanges) {
      return Malformed(name, " must have both ends of from 1 to ", kMostRanges, " ranges");
    }
    std::vector<Range>& ranges = all.emplace_back(Observable{sent.column()}).ranges;
    for (int k = 0; k < ends.size(); k += 2) {
      const bool rises = ends[k] < ends[k + 1] && (k == 0 || ends[k - 1] <= ends[k]);
      if (!rises || !std::isfinite(ends[k + 1] - ends[0])) {
        return Malformed("the ranges of ", name, " must be finite and rising");
      }
      ranges.push_back({ends[k], ends[k + 1]});
    }
  }
  return all;
}

// Whether it is a multiple of a logarithm that the fit moves, as a likelihood's term is.
bool IsLogLikelihood(const Likelihood& likelihood, const Binding& binding) {
  const auto is_free = [&](uint32_t variable) { return variable < likelihood.free_count(); };
  if (binding.kernel.kernel == nullptr || std::ranges::none_of(binding.free, is_free)) return false;
  const std::vector<ir::Value>& values = binding.kernel.kernel->values();
  std::vector<bool> is_logarithm;
  for (const ir::Value& value : values) {
    const auto counts = [&](ir::ValueId id) -> bool { return is_logarithm[id]; };
    const auto is_inert = [&](ir::ValueId id) {
      return counts(id) || values[id].op == ir::Op::kRealConstant ||
             values[id].op == ir::Op::kInput;
    };
    const bool adds =
        value.op == ir::Op::kNeg || value.op == ir::Op::kAdd || value.op == ir::Op::kSub;
    const bool scales = value.op == ir::Op::kMul && std::ranges::all_of(value.operands, is_inert);
    const bool of_events = value.value_class == ir::ValueClass::kEvent;
    is_logarithm.push_back(value.op == ir::Op::kLog
                               ? of_events && values[value.operands[0]].op != ir::Op::kInput
                               : (adds || scales) && std::ranges::any_of(value.operands, counts));
  }
  return is_logarithm[binding.kernel.kernel->root()];
}

class Reader {
 public:
  Reader(const v1::Likelihood& message, const Finders& find) : message_(message), find_(find) {}

  absl::StatusOr<Likelihood> Read() && {
    if (message_.parts().empty()) return Malformed("the likelihood has no parts");
    read_.errors = message_.errors();
    for (const auto& parameter : message_.parameters()) GW_RETURN_IF_ERROR(Add(parameter));
    GW_RETURN_IF_ERROR(AddEach("dataset", message_.datasets()));
    GW_RETURN_IF_ERROR(AddEach("integral", message_.integrals()));
    GW_RETURN_IF_ERROR(AddEach("part", message_.parts()));
    AssignRoles();
    return std::move(read_);
  }

 private:
  // An integral's dataset is a simulation, unless an added expression sums a likelihood over it.
  void AssignRoles() {
    std::set<size_t> seen;
    for (const Part& part : read_.parts) {
      if (part.form != v1::PART_FORM_EXPRESSION) continue;
      for (const uint32_t variable : part.binding.free) {
        const size_t k = variable - read_.free_count();
        if (k >= read_.integrals.size() || !seen.insert(k).second) continue;
        const Integral& integral = read_.integrals[k];
        read_.datasets[integral.dataset].is_data |= IsLogLikelihood(read_, integral.binding);
      }
    }
    for (const Integral& integral : read_.integrals) {
      Dataset& dataset = read_.datasets[integral.dataset];
      if (!dataset.is_data) dataset.is_simulation = true;
    }
    read_.has_data = std::ranges::any_of(read_.datasets, &Dataset::is_data);
  }

  template <typename Messages>
  absl::Status AddEach(const char* what, const Messages& messages) {
    for (int k = 0; k < messages.size(); ++k) GW_RETURN_IF_ERROR(Within(what, k, Add(messages[k])));
    return absl::OkStatus();
  }

  absl::Status Add(const v1::LikelihoodParameter& sent) {
    Parameter parameter{sent.name(), sent.value(), sent.fixed(), sent.periodic()};
    if (sent.has_bounds()) parameter.bounds = {sent.bounds().low(), sent.bounds().high()};
    if (sent.has_start_range()) {
      parameter.start_range = Range{sent.start_range().low(), sent.start_range().high()};
    }
    GW_RETURN_IF_ERROR(CheckSettings(parameter));
    parameter.position = sent.fixed() ? read_.fixed_values.size() : read_.free.size();
    if (sent.fixed()) {
      read_.fixed_values.push_back(sent.value());
    } else {
      read_.free.push_back(read_.parameters.size());
    }
    read_.parameters.push_back(std::move(parameter));
    return absl::OkStatus();
  }

  absl::Status Add(const v1::LikelihoodDataset& sent) {
    if (sent.shards().empty()) return Malformed("it has no shards");
    constexpr double kMostEvents = 1e18;
    if (!(sent.origin_size() >= 0 && sent.origin_size() < kMostEvents)) {
      return Malformed("its origin_size must be a number of events but is ", sent.origin_size());
    }
    Dataset dataset{{}, sent.weighted(), sent.counts(), sent.origin(), sent.origin_size()};
    if (sent.has_exact()) dataset.said_exact = sent.exact();
    for (const v1::DatasetShard& shard : sent.shards()) {
      auto events = find_.dataset(shard.dataset());
      if (events != nullptr && (events->weights != nullptr) != sent.weighted()) {
        return Malformed("it is said to be ", sent.weighted() ? "weighted" : "unweighted",
                         ", but shard ", dataset.shards.size(), " is not");
      }
      dataset.shards.push_back({shard, std::move(events)});
    }
    for (const v1::Recount& recount : sent.recounts()) {
      GW_ASSIGN_OR_RETURN(Binding mean, Bind(recount.mean()));
      const auto position = static_cast<uint32_t>(read_.datasets.size());
      read_.recounts.push_back({position, recount.column(), std::move(mean)});
    }
    read_.datasets.push_back(std::move(dataset));
    return absl::OkStatus();
  }

  absl::Status Add(const v1::Integral& sent) {
    GW_RETURN_IF_ERROR(CheckDataset(sent.dataset()));
    GW_ASSIGN_OR_RETURN(Binding binding, Bind(sent.kernel()));
    read_.integrals.push_back({std::move(binding), sent.dataset()});
    return absl::OkStatus();
  }

  absl::Status Add(const v1::LikelihoodPart& sent) {
    const v1::PartForm form = sent.form();
    if (form == v1::PART_FORM_UNSPECIFIED) return Malformed("it has no form");
    const bool has_data = form != v1::PART_FORM_CONSTRAINT && form != v1::PART_FORM_EXPRESSION &&
                          form != v1::PART_FORM_YIELD;
    const bool simulated = form == v1::PART_FORM_NORMALISED || form == v1::PART_FORM_EXTENDED;
    if (sent.has_data() != has_data) {
      return Malformed(v1::PartForm_Name(form), has_data ? " needs" : " takes no", " data");
    }
    if (sent.has_simulation() != simulated) {
      return Malformed(v1::PartForm_Name(form), simulated ? " needs a" : " takes no",
                       " simulation");
    }
    Part part{.form = form, .scale = sent.has_scale() ? sent.scale() : 1};
    if (form == v1::PART_FORM_YIELD) {
      if (sent.density() >= read_.parts.size() ||
          read_.parts[sent.density()].form != v1::PART_FORM_DENSITY) {
        return Malformed("a yield must name an earlier part that is a density");
      }
      part.density = sent.density();
      part.yield_of = read_.parts[part.density].data;
    }
    GW_ASSIGN_OR_RETURN(part.observables, ReadObservables(sent));
    if (!(part.scale > 0 && std::isfinite(part.scale))) {
      return Malformed("its scale must be positive and finite but is ", part.scale);
    }
    GW_ASSIGN_OR_RETURN(part.binding, Bind(sent.kernel()));
    if (const auto& kernel = part.binding.kernel.kernel;
        !has_data && kernel != nullptr && !kernel->inputs().empty()) {
      return Malformed("it has no data, but its kernel reads column ",
                       ir::Quoted(kernel->inputs()[0].name));
    }
    if (has_data) {
      GW_RETURN_IF_ERROR(CheckDataset(sent.data()));
      read_.datasets[part.data.emplace(sent.data())].is_data = true;
    }
    if (simulated) {
      GW_RETURN_IF_ERROR(CheckDataset(sent.simulation()));
      read_.datasets[part.simulation.emplace(sent.simulation())].is_simulation = true;
    }
    if (has_data && read_.datasets[sent.data()].counts &&
        read_.errors == v1::ERROR_METHOD_SANDWICH) {
      return Malformed("its data are counts, and the sandwich would take each for one event");
    }
    read_.sandwich |= read_.TakesSandwich(part);
    read_.parts.push_back(std::move(part));
    return absl::OkStatus();
  }

  absl::Status CheckDataset(uint32_t position) const {
    if (position < read_.datasets.size()) return absl::OkStatus();
    return Malformed("it names dataset ", position, ", but there are ", read_.datasets.size());
  }

  // It may read the integrals that have been added so far.
  absl::StatusOr<Binding> Bind(const v1::BoundKernel& sent) {
    Binding binding{find_.kernel(sent.kernel_id())};
    if (binding.kernel.kernel == nullptr) return binding;
    const ir::Kernel& kernel = *binding.kernel.kernel;
    if (kernel.form() == ir::Form::kCache || !kernel.KindOf(kernel.root()).is_real() ||
        kernel.component() != ir::Component::kReal) {
      return Malformed("its kernel must have a real root, and derivatives of that");
    }
    if (std::cmp_not_equal(sent.free_arguments_size(), kernel.free_count()) ||
        std::cmp_not_equal(sent.fixed_arguments_size(), kernel.fixed_count())) {
      return Malformed("its kernel has ", kernel.free_count(), " free and ", kernel.fixed_count(),
                       " fixed parameters, but is given ", sent.free_arguments_size(), " and ",
                       sent.fixed_arguments_size());
    }
    // A fit reads through each kernel once for each use, and cannot be cancelled meanwhile.
    constexpr uint64_t kMostSize = 100'000'000;
    size_ += kernel.values().size() + kernel.inputs().size() + read_.integrals.size();
    if (size_ > kMostSize) {
      return Malformed("the likelihood is too large: its sums have over ", kMostSize,
                       " values in all");
    }
    const size_t parameters = read_.parameters.size();
    for (const uint32_t argument : sent.free_arguments()) {
      if (argument < parameters) {
        const Parameter& parameter = read_.parameters[argument];
        const size_t first = parameter.fixed ? read_.free_count() + message_.integrals_size() : 0;
        binding.free.push_back(first + parameter.position);
      } else if (const size_t k = argument - parameters; k < read_.integrals.size()) {
        binding.free.push_back(read_.free_count() + k);
        binding.depth = std::max(binding.depth, read_.integrals[k].binding.depth + 1);
      } else {
        return Malformed("argument ", argument, " is neither one of the ", parameters,
                         " parameters nor one of the ", read_.integrals.size(),
                         " integrals before it");
      }
    }
    for (const uint32_t argument : sent.fixed_arguments()) {
      if (argument >= parameters || !read_.parameters[argument].fixed) {
        return Malformed("fixed argument ", argument, " is not a fixed parameter");
      }
      binding.fixed.push_back(read_.parameters[argument].position);
    }
    return binding;
  }

  const v1::Likelihood& message_;
  const Finders& find_;
  Likelihood read_;
  uint64_t size_ = 0;
};

}  // namespace

// In single quotes, as the clients name a parameter.
std::string Parameter::Quoted() const {
  std::string text = ir::Quoted(name);
  text.front() = text[text.rfind('"')] = '\'';
  return text;
}

std::string Dataset::NameRow(uint64_t row) const {
  const auto starts_later = [&](const Shard& shard) { return shard.sent.first_row() > row; };
  const auto next = std::find_if(shards.begin() + 1, shards.end(), starts_later);
  return runtime::NameRow(row, std::prev(next)->sent.dataset().id());
}

bool Likelihood::HasEventWeights(const Part& part) const {
  return part.data && datasets[*part.data].weighted && !datasets[*part.data].counts;
}

bool Likelihood::TakesSandwich(const Part& part) const {
  return part.data && TakesSandwich(*part.data);
}

bool Likelihood::TakesSandwich(uint32_t data) const {
  if (errors != v1::ERROR_METHOD_UNSPECIFIED) return errors == v1::ERROR_METHOD_SANDWICH;
  return datasets[data].weighted && !datasets[data].counts;
}

bool Likelihood::has_noise() const { return std::ranges::any_of(datasets, &Dataset::is_random); }

uint32_t Likelihood::VariableOf(const Binding& binding, const ir::Parameter& parameter) const {
  return parameter.fixed ? varying_count() + binding.fixed[parameter.position]
                         : binding.free[parameter.position];
}

std::vector<bool> Likelihood::VariablesOf(const Binding& binding) const {
  std::vector<bool> read(varying_count());
  const auto mark = [&](const Binding& reader) {
    for (const uint32_t variable : reader.free) {
      if (variable < read.size()) read[variable] = true;
    }
  };
  mark(binding);
  for (size_t k = integrals.size(); k-- > 0;) {
    if (read[free_count() + k]) mark(integrals[k].binding);
  }
  return read;
}

std::vector<uint32_t> Likelihood::SimulationsOf(const Part& part) const {
  std::set<uint32_t> found;
  if (part.simulation) found.insert(*part.simulation);
  if (part.binding.depth > 0) {
    const std::vector<bool> read = VariablesOf(part.binding);
    for (size_t k = 0; k < integrals.size(); ++k) {
      const uint32_t dataset = integrals[k].dataset;
      if (read[free_count() + k] && datasets[dataset].is_simulation) found.insert(dataset);
    }
  }
  return {found.begin(), found.end()};
}

uint64_t Likelihood::TermCount() const {
  uint64_t count = 0;
  for (const Integral& integral : integrals) count += datasets[integral.dataset].shards.size();
  for (const Part& part : parts) {
    count += part.data ? datasets[*part.data].shards.size() : 1;
    if (part.simulation) count += datasets[*part.simulation].shards.size();
  }
  return count;
}

absl::StatusOr<Likelihood> ReadLikelihood(const v1::Likelihood& message, const Finders& find) {
  return Reader(message, find).Read();
}

}  // namespace gradwire::fit

#include "server/fit/likelihood.h"

#include <algorithm>
#include <cmath>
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

class Reader {
 public:
  Reader(const v1::Likelihood& message, const Finders& find) : message_(message), find_(find) {}

  absl::StatusOr<Likelihood> Read() && {
    if (message_.parts().empty()) return Malformed("the likelihood has no parts");
    for (const auto& parameter : message_.parameters()) GW_RETURN_IF_ERROR(Add(parameter));
    GW_RETURN_IF_ERROR(AddEach("dataset", message_.datasets()));
    GW_RETURN_IF_ERROR(AddEach("integral", message_.integrals()));
    GW_RETURN_IF_ERROR(AddEach("part", message_.parts()));
    for (const Integral& integral : read_.integrals) {
      Dataset& dataset = read_.datasets[integral.dataset];
      if (!dataset.is_data) dataset.is_simulation = true;
    }
    return std::move(read_);
  }

 private:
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
    Dataset dataset{{}, sent.weighted(), sent.origin()};
    for (const v1::DatasetShard& shard : sent.shards()) {
      auto events = find_.dataset(shard.dataset());
      if (events != nullptr && (events->weights != nullptr) != sent.weighted()) {
        return Malformed("it is said to be ", sent.weighted() ? "weighted" : "unweighted",
                         ", but shard ", dataset.shards.size(), " is not");
      }
      dataset.shards.push_back({shard, std::move(events)});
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
    const bool has_data = form != v1::PART_FORM_CONSTRAINT && form != v1::PART_FORM_EXPRESSION;
    const bool simulated = form == v1::PART_FORM_NORMALISED || form == v1::PART_FORM_EXTENDED;
    if (sent.has_data() != has_data) {
      return Malformed(v1::PartForm_Name(form), has_data ? " needs" : " takes no", " data");
    }
    if (sent.has_simulation() != simulated) {
      return Malformed(v1::PartForm_Name(form), simulated ? " needs a" : " takes no",
                       " simulation");
    }
    Part part{.form = form, .scale = sent.has_scale() ? sent.scale() : 1};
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
    read_.weighted |= read_.IsWeighted(part);
    read_.parts.push_back(std::move(part));
    return absl::OkStatus();
  }

  absl::Status CheckDataset(uint32_t position) const {
    if (position < read_.datasets.size()) return absl::OkStatus();
    return Malformed("it names dataset ", position, ", but there are ", read_.datasets.size());
  }

  // It may read the integrals that have been added so far.
  absl::StatusOr<Binding> Bind(const v1::BoundKernel& sent) const {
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
};

}  // namespace

// In single quotes, as the clients name a parameter.
std::string Parameter::Quoted() const {
  std::string text = ir::Quoted(name);
  text.front() = text[text.rfind('"')] = '\'';
  return text;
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

#include "client/cpp/description.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "client/cpp/node.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {
namespace {

class Writer {
 public:
  explicit Writer(const Addends& addends) : addends_(addends) {}

  absl::StatusOr<Description> Write() && {
    written_.cluster = addends_.cluster;
    for (const auto& [name, settings] : addends_.parameters.all()) {
      v1::LikelihoodParameter& parameter = *written_.message.add_parameters();
      parameter.set_name(name);
      parameter.set_fixed(settings.options.fixed);
    }
    for (const Sample& sample : addends_.samples) GW_RETURN_IF_ERROR(AddSample(sample));
    for (uint32_t place = 0; place < addends_.samples.size(); ++place) {
      const Sample& sample = addends_.samples[place];
      if (!sample.expected) continue;
      v1::LikelihoodPart& part = NewPart(v1::PART_FORM_YIELD, sample.scale);
      part.set_density(place);
      GW_ASSIGN_OR_RETURN(*part.mutable_kernel(), Bind(*sample.expected));
    }
    std::set<double> scales;
    for (const AddedTerm& term : addends_.terms) {
      if (!scales.insert(term.scale).second) continue;
      GW_RETURN_IF_ERROR(AddTerms(v1::PART_FORM_CONSTRAINT, term.scale));
      GW_RETURN_IF_ERROR(AddTerms(v1::PART_FORM_EXPRESSION, term.scale));
    }
    return std::move(written_);
  }

 private:
  v1::LikelihoodPart& NewPart(v1::PartForm form, double scale) {
    v1::LikelihoodPart& part = *written_.message.add_parts();
    part.set_form(form);
    if (scale != 1) part.set_scale(scale);
    return part;
  }

  absl::Status AddSample(const Sample& sample) {
    v1::LikelihoodPart& part = NewPart(sample.form, sample.scale);
    if (sample.ranged && !sample.mc) {
      for (const auto& [name, ends] : sample.ranged->observables) {
        v1::Observable& x = *part.add_observables();
        x.set_column(name);
        x.mutable_ends()->Add(ends.begin(), ends.end());
      }
    }
    GW_ASSIGN_OR_RETURN(const uint32_t data, PositionOf(sample.data));
    part.set_data(data);
    written_.sums_per_point += sample.data.shard_count();
    if (sample.mc) {
      GW_ASSIGN_OR_RETURN(const uint32_t mc, PositionOf(*sample.mc));
      part.set_simulation(mc);
      written_.sums_per_point += sample.mc->shard_count();
    }
    GW_ASSIGN_OR_RETURN(*part.mutable_kernel(), Bind(sample.kernel));
    return absl::OkStatus();
  }

  absl::Status AddTerms(v1::PartForm form, double scale) {
    std::vector<Expr> alike;
    for (const AddedTerm& term : addends_.terms) {
      if (term.form == form && term.scale == scale) alike.push_back(term.expression);
    }
    if (alike.empty()) return absl::OkStatus();
    const Expr sum = alike.size() == 1 ? alike.front() : Add(alike);
    GW_ASSIGN_OR_RETURN(const Model model, WithSettings(sum, addends_.parameters));
    GW_ASSIGN_OR_RETURN(const Kernel kernel, SendKernel(addends_.cluster, model, {}));
    GW_ASSIGN_OR_RETURN(*NewPart(form, scale).mutable_kernel(), Bind(kernel));
    return absl::OkStatus();
  }

  absl::StatusOr<uint32_t> PositionOf(const Dataset& dataset) {
    const HeldDataset& held = Access::Of(dataset);
    GW_RETURN_IF_ERROR(held.CheckCluster(*addends_.cluster));
    const auto [entry, is_new] = datasets_.try_emplace(
        {held.id + held.nature.SerializeAsString(), held.shards.size()}, datasets_.size());
    if (!is_new) return entry->second;
    written_.datasets.push_back(dataset);
    v1::LikelihoodDataset& message = *written_.message.add_datasets() = held.nature;
    message.set_weighted(dataset.weighted());
    for (const auto& shard : held.shards) {
      message.add_shards()->set_first_row(shard->recipe()->first_row);
      written_.shards.push_back(shard.get());
    }
    return entry->second;
  }

  absl::StatusOr<v1::BoundKernel> Bind(const Kernel& kernel) {
    if (kernel_ids_.insert(kernel.id()).second) written_.kernels.push_back(Access::Shared(kernel));
    v1::BoundKernel bound;
    bound.set_kernel_id(kernel.id());
    const auto& integrals = LoweredIntegral::In(kernel.model());
    auto next_integral = integrals.begin();
    for (const ir::Parameter& parameter : kernel.model().kernel().parameters()) {
      const bool stands_in =
          !integrals.empty() && parameter.name.starts_with(LoweredIntegral::kPrefix);
      GW_ASSIGN_OR_RETURN(const size_t argument, stands_in
                                                     ? ArgumentFor(**next_integral++)
                                                     : addends_.parameters.Find(parameter.name));
      parameter.fixed ? bound.add_fixed_arguments(argument) : bound.add_free_arguments(argument);
    }
    return bound;
  }

  absl::StatusOr<size_t> ArgumentFor(const LoweredIntegral& integral) {
    v1::Integral message;
    GW_ASSIGN_OR_RETURN(*message.mutable_kernel(), BindIntegrand(integral.integrand));
    GW_ASSIGN_OR_RETURN(const uint32_t dataset, PositionOf(*integral.dataset));
    message.set_dataset(dataset);
    const auto [entry, is_new] =
        integrals_.try_emplace(message.SerializeAsString(), integrals_.size());
    if (is_new) {
      *written_.message.add_integrals() = std::move(message);
      written_.sums_per_point += integral.dataset->shard_count();
    }
    return addends_.parameters.all().size() + entry->second;
  }

  // Once for each model, or integrals that nest and branch would take exponential time.
  absl::StatusOr<v1::BoundKernel> BindIntegrand(const Model& model) {
    if (const auto met = integrands_.find(&model.kernel()); met != integrands_.end()) {
      return met->second.second;
    }
    GW_ASSIGN_OR_RETURN(
        const Kernel kernel,
        SendKernel(addends_.cluster, model, {{Summand::kValue, Derivatives::kGradient}}));
    GW_ASSIGN_OR_RETURN(v1::BoundKernel bound, Bind(kernel));
    integrands_.try_emplace(&model.kernel(), model, bound);
    return bound;
  }

  const Addends& addends_;
  Description written_;
  std::set<std::string> kernel_ids_;
  std::map<std::pair<std::string, size_t>, uint32_t> datasets_;  // By content, and shards.
  std::map<std::string, size_t> integrals_;                      // By encoded message.
  // The model keeps its key from being used again.
  std::map<const ir::Kernel*, std::pair<Model, v1::BoundKernel>> integrands_;
};

}  // namespace

std::string Description::WithWholesNamed(std::string text) const {
  if (absl::StrContains(text, "of dataset ")) {
    for (const Shard* shard : shards) NameWholes(*shard, text);
  }
  return text;
}

absl::Status Description::WithWholesNamed(const absl::Status& status) const {
  if (status.ok()) return status;
  return WithMessage(WithWholesNamed(std::string(status.message())), status);
}

bool Description::IsData(uint32_t dataset) const {
  return std::ranges::any_of(message.parts(), [&](const v1::LikelihoodPart& part) {
    return part.has_data() && part.data() == dataset;
  });
}

void NameHoldings(const Description& description, const Holdings& holdings, v1::Likelihood& message,
                  std::vector<const Resource*>& needs) {
  for (const auto& kernel : description.kernels) needs.push_back(kernel.get());
  auto holding = holdings.begin();
  for (v1::LikelihoodDataset& dataset : *message.mutable_datasets()) {
    for (v1::DatasetShard& shard : *dataset.mutable_shards()) {
      *shard.mutable_dataset() = (*holding)->reference();
      needs.push_back((holding++)->get());
    }
  }
}

const Connection* HomeOf(const Holdings& holdings) {
  if (holdings.empty()) return nullptr;
  const Connection* first = &holdings.front()->replica();
  const auto is_there = [&](const auto& holding) { return &holding->replica() == first; };
  return std::ranges::all_of(holdings, is_there) ? first : nullptr;
}

absl::StatusOr<std::shared_ptr<const Description>> LikelihoodParts::Describe() const {
  GW_RETURN_IF_ERROR(CheckNotForked());
  {
    const std::lock_guard lock(mutex_);
    if (description_ != nullptr) return description_;
  }
  // Without the lock, so that no thread waits past its deadline for another's calls.
  GW_ASSIGN_OR_RETURN(Description written, Writer(*this).Write());
  const std::lock_guard lock(mutex_);
  if (description_ == nullptr) description_ = std::make_shared<Description>(std::move(written));
  return description_;
}

absl::StatusOr<Kernel> SendKernel(const std::shared_ptr<const Cluster>& cluster, const Model& model,
                                  std::vector<Use> uses) {
  if (cluster->Lacks("fit")) {
    return absl::FailedPreconditionError(
        "the server is too old to compute likelihoods and fits; upgrade it");
  }
  return CompiledKernel::Send(cluster, model, std::move(uses));
}

}  // namespace gradwire::internal

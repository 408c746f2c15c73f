// Making likelihoods, and putting them together.

#include "gradwire/likelihood.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "client/cpp/description.h"
#include "client/cpp/node.h"
#include "client/cpp/ranged_samples.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

using internal::Access;
using internal::AddedTerm;
using internal::Addends;
using internal::Sample;
using internal::SendKernel;

Likelihood Undescribed(Addends addends) {
  return Access::LikelihoodOf(std::make_shared<internal::LikelihoodParts>(std::move(addends)));
}

// Compiles the integrands now, and so reports their faults now.
absl::StatusOr<Likelihood> Described(Addends addends) {
  Likelihood likelihood = Undescribed(std::move(addends));
  GW_RETURN_IF_ERROR(Access::Of(likelihood).Describe().status());
  return likelihood;
}

absl::Status CheckRealRoot(const char* role, const ir::Kernel& kernel) {
  if (kernel.form() == ir::Form::kCache) {
    return absl::InvalidArgumentError("a likelihood needs a model with a root, not a cache model");
  }
  if (!kernel.KindOf(kernel.root()).is_real()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a likelihood's ", role, " must be real but is complex: take its NormSqr or Real"));
  }
  if (kernel.form() == ir::Form::kGradient && kernel.component() != ir::Component::kReal) {
    return absl::InvalidArgumentError(
        "a likelihood needs the gradient of the real part, but the model gives the imaginary");
  }
  return absl::OkStatus();
}

Summand SummandOfData(v1::PartForm form) {
  return form == v1::PART_FORM_LEAST_SQUARES ? Summand::kHalfSquare : Summand::kLog;
}

absl::StatusOr<Likelihood> OfSample(const Client& client, v1::PartForm form, const Model& model,
                                    const Dataset& data, const LikelihoodOptions& options) {
  std::vector<Use> uses;
  for (const Derivatives derivatives : {Derivatives::kNone, Derivatives::kGradient}) {
    uses.push_back({SummandOfData(form), derivatives});
    if (options.mc) uses.push_back({Summand::kValue, derivatives});
  }
  GW_ASSIGN_OR_RETURN(const Kernel kernel, SendKernel(Access::Of(client), model, std::move(uses)));
  const Sample sample{form, kernel, data, options.mc, options.skip_invalid_search};
  return Described({Access::Of(client), kernel, model.parameters(), {sample}});
}

absl::StatusOr<Model> ModelOfTerm(const Expr& term) {
  GW_ASSIGN_OR_RETURN(Model model, ScalarModel(term));
  GW_RETURN_IF_ERROR(CheckRealRoot("term", model.kernel()));
  if (const auto& inputs = model.kernel().inputs(); !inputs.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("a likelihood's term must depend on parameters alone, but it reads column ",
                     ir::Quoted(inputs.front().name), "; Integral sums over events"));
  }
  return model;
}

AddedTerm AsTerm(const Expr& term) {
  return {internal::IsConstraint(term) ? v1::PART_FORM_CONSTRAINT : v1::PART_FORM_EXPRESSION, term};
}

absl::Status CheckScale(double scale) {
  if (scale > 0 && std::isfinite(scale)) return absl::OkStatus();
  return absl::InvalidArgumentError("a likelihood's scale must be positive and finite, but is " +
                                    ir::ShortestText(scale));
}

absl::StatusOr<ParameterList> WithFixed(const ParameterList& parameters,
                                        const NamedValues& values) {
  std::vector<ParameterList::Entry> entries = parameters.all();
  for (const auto& [name, value] : values) {
    GW_ASSIGN_OR_RETURN(const size_t position, parameters.Find(name));
    if (!std::isfinite(value)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "parameter ", ir::Quoted(name), " cannot be fixed at ", ir::ShortestText(value)));
    }
    entries[position].settings.start = value;
    entries[position].settings.options.fixed = true;
  }
  ParameterList fixed;
  for (const auto& [name, settings] : entries) GW_RETURN_IF_ERROR(fixed.Add(name, settings));
  return fixed;
}

}  // namespace

absl::StatusOr<Likelihood> Likelihood::Create(const Client& client, const Model& intensity,
                                              const Dataset& data,
                                              const LikelihoodOptions& options) {
  GW_RETURN_IF_ERROR(CheckRealRoot("intensity", intensity.kernel()));
  const internal::Ranges& ranges = internal::Ranges::Of(intensity);
  if (ranges.is_root) {
    GW_ASSIGN_OR_RETURN(const Sample sample,
                        internal::RangedSample(client, intensity, data, options));
    return Described({Access::Of(client), sample.kernel, intensity.parameters(), {sample}});
  }
  if (ranges.ranged != nullptr && !options.mc) {
    return absl::InvalidArgumentError(
        "a model that is built on a saved one with observables has no integral over their ranges; "
        "build and save it whole in Python, or give `mc`");
  }
  if (options.extended && !options.mc) {
    return absl::InvalidArgumentError("an extended likelihood needs simulated events, as `mc`");
  }
  const v1::PartForm with_mc = options.extended ? v1::PART_FORM_EXTENDED : v1::PART_FORM_NORMALISED;
  return OfSample(client, options.mc ? with_mc : v1::PART_FORM_DENSITY, intensity, data, options);
}

absl::StatusOr<Likelihood> Likelihood::LeastSquares(const Client& client, const Model& residual,
                                                    const Dataset& data) {
  GW_RETURN_IF_ERROR(CheckRealRoot("residual", residual.kernel()));
  return OfSample(client, v1::PART_FORM_LEAST_SQUARES, residual, data, {});
}

absl::StatusOr<Likelihood> Likelihood::FromExpression(const Client& client,
                                                      const Expr& expression) {
  GW_ASSIGN_OR_RETURN(const Model model, ModelOfTerm(expression));
  GW_ASSIGN_OR_RETURN(const Kernel kernel, SendKernel(Access::Of(client), model, {}));
  return Described({Access::Of(client), kernel, model.parameters(), {}, {AsTerm(expression)}});
}

absl::StatusOr<Likelihood> Likelihood::Plus(const Likelihood& other) const {
  const Addends& more = *other.parts_;
  if (more.cluster != parts_->cluster) {
    return absl::InvalidArgumentError("likelihoods of different clients cannot be added");
  }
  Addends sum = *parts_;
  GW_RETURN_IF_ERROR(sum.parameters.Add(more.parameters));
  sum.samples.insert(sum.samples.end(), more.samples.begin(), more.samples.end());
  sum.terms.insert(sum.terms.end(), more.terms.begin(), more.terms.end());
  return Undescribed(std::move(sum));
}

absl::StatusOr<Likelihood> Likelihood::Plus(const Expr& term) const {
  GW_ASSIGN_OR_RETURN(const Model model, ModelOfTerm(term));
  Addends sum = *parts_;
  GW_RETURN_IF_ERROR(sum.parameters.Add(model.parameters()));
  sum.terms.push_back(AsTerm(term));
  return Undescribed(std::move(sum));
}

absl::StatusOr<Likelihood> Likelihood::Times(double factor) const {
  GW_RETURN_IF_ERROR(CheckScale(factor));
  Addends scaled = *parts_;
  for (Sample& sample : scaled.samples) GW_RETURN_IF_ERROR(CheckScale(sample.scale *= factor));
  for (AddedTerm& term : scaled.terms) GW_RETURN_IF_ERROR(CheckScale(term.scale *= factor));
  return Undescribed(std::move(scaled));
}

absl::StatusOr<Likelihood> Likelihood::Fix(const NamedValues& values) const {
  Addends fixed = *parts_;
  GW_ASSIGN_OR_RETURN(fixed.parameters, WithFixed(parts_->parameters, values));
  const auto fix = [&](Kernel& kernel) -> absl::Status {
    const auto is_named = [&](const auto& entry) { return values.contains(entry.name); };
    if (std::ranges::none_of(kernel.model().parameters().all(), is_named)) return absl::OkStatus();
    GW_ASSIGN_OR_RETURN(const Model model,
                        internal::WithSettings(kernel.model(), fixed.parameters));
    GW_ASSIGN_OR_RETURN(kernel, SendKernel(fixed.cluster, model, Access::Of(kernel).uses()));
    return absl::OkStatus();
  };
  GW_RETURN_IF_ERROR(fix(fixed.first_kernel));
  for (Sample& sample : fixed.samples) {
    GW_RETURN_IF_ERROR(fix(sample.kernel));
    if (sample.expected) GW_RETURN_IF_ERROR(fix(*sample.expected));
  }
  return Described(std::move(fixed));
}

const ParameterList& Likelihood::parameters() const { return parts_->parameters; }
const Kernel& Likelihood::kernel() const { return parts_->first_kernel; }

absl::StatusOr<LikelihoodExplanation> Likelihood::Explain(Derivatives derivatives,
                                                          const ExplainOptions& options,
                                                          size_t sample) const {
  if (sample >= parts_->samples.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no sample ", sample, ": the likelihood has ", parts_->samples.size()));
  }
  const Sample& chosen = parts_->samples[sample];
  const Use of_values{Summand::kValue, derivatives};
  LikelihoodExplanation result;
  GW_ASSIGN_OR_RETURN(result.data,
                      chosen.kernel.Explain({SummandOfData(chosen.form), derivatives}, options));
  if (chosen.mc) {
    GW_ASSIGN_OR_RETURN(result.normalisation, chosen.kernel.Explain(of_values, options));
  }
  for (const auto& integral : internal::LoweredIntegral::In(chosen.kernel.model())) {
    GW_ASSIGN_OR_RETURN(const Kernel kernel, SendKernel(parts_->cluster, integral->integrand, {}));
    GW_ASSIGN_OR_RETURN(result.integrals.emplace_back(), kernel.Explain(of_values, options));
  }
  return result;
}

}  // namespace gradwire

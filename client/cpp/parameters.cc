#include "gradwire/parameters.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "gradwire/ir/diagnostic.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

// Equal texts mean equal settings.
std::string ToString(const ParameterSettings& settings) {
  const auto interval = [](double lower, double upper) {
    return absl::StrCat("[", ir::ShortestText(lower), ", ", ir::ShortestText(upper), "]");
  };
  const auto& [start, options] = settings;
  const auto& range = options.start_range;
  return absl::StrCat(options.fixed ? "fixed at " : "free from ", ir::ShortestText(start),
                      options.periodic ? " within the period " : " within ",
                      interval(options.lower, options.upper),
                      range ? " with starts in " + interval(range->first, range->second) : "");
}

absl::Status Check(const std::string& name, const ParameterSettings& settings) {
  const auto& [start, options] = settings;
  const auto refuse = [&](const char* reason) {
    return absl::InvalidArgumentError(
        absl::StrCat("parameter ", ir::Quoted(name), " is ", ToString(settings), reason));
  };
  if (!(options.lower <= options.upper) || start < options.lower || start > options.upper) {
    return refuse(", which puts it outside its bounds");
  }
  if (options.periodic && !std::isfinite(options.upper - options.lower)) {
    return refuse(", but a periodic parameter needs both bounds");
  }
  if (options.start_range) {
    const auto [first, last] = *options.start_range;
    if (!(std::isfinite(last - first) && options.lower <= first && first < last &&
          last <= options.upper)) {
      return refuse(", but its start range must be a finite interval within the bounds");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<double>> Replace(const char* role, const std::vector<std::string>& names,
                                            std::vector<double> values,
                                            const NamedValues& replacements) {
  for (const auto& [name, value] : replacements) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      return absl::InvalidArgumentError(
          absl::StrCat("the model has no ", role, " parameter named ", ir::Quoted(name)));
    }
    values[found - names.begin()] = value;
  }
  return values;
}

}  // namespace

absl::Status ParameterList::Add(const std::string& name, const ParameterSettings& settings) {
  if (const auto known = positions_.find(name); known != positions_.end()) {
    const std::string first = ToString(all_[known->second].settings), second = ToString(settings);
    if (first == second) return absl::OkStatus();
    return ir::ToStatus(
        {ir::DiagnosticCode::kBadName, absl::StrCat("parameter ", ir::Quoted(name), " is ", first,
                                                    " in one place but ", second, " in another")});
  }
  GW_RETURN_IF_ERROR(Check(name, settings));
  positions_[name] = all_.size();
  all_.push_back({name, settings});
  if (settings.options.fixed) {
    fixed_names_.push_back(name);
    fixed_values_.push_back(settings.start);
  } else {
    names_.push_back(name);
    starts_.push_back(settings.start);
    lower_.push_back(settings.options.lower);
    upper_.push_back(settings.options.upper);
  }
  return absl::OkStatus();
}

absl::Status ParameterList::Add(const ParameterList& others) {
  for (const auto& [name, settings] : others.all_) GW_RETURN_IF_ERROR(Add(name, settings));
  return absl::OkStatus();
}

absl::StatusOr<size_t> ParameterList::Find(const std::string& name) const {
  if (const auto known = positions_.find(name); known != positions_.end()) return known->second;
  return absl::InvalidArgumentError("the model has no parameter named " + ir::Quoted(name));
}

absl::StatusOr<Point> ParameterList::PointWith(const NamedValues& values) const {
  return Replace("free", names_, starts_, values);
}

absl::StatusOr<std::vector<double>> ParameterList::FixedValuesWith(
    const NamedValues& values) const {
  return Replace("fixed", fixed_names_, fixed_values_, values);
}

}  // namespace gradwire

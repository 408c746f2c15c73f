// Parameters, and what a fit needs to know of them.

#pragma once

#include <limits>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace gradwire {

// One value for each free parameter, in the order of their names in a model or a likelihood.
using Point = std::vector<double>;
using NamedValues = std::map<std::string, double>;

struct ParameterOptions {
  // A fixed parameter keeps its start value unless a call names another, and has no derivative.
  bool fixed = false;
  // A fit keeps within them. Other calls do not enforce them.
  double lower = -std::numeric_limits<double>::infinity();
  double upper = std::numeric_limits<double>::infinity();
  // The bounds are one period, and a fit may cross them.
  bool periodic = false;
  // Where random starts are drawn.
  std::optional<std::pair<double, double>> start_range;
};

struct ParameterSettings {
  double start = 0;
  ParameterOptions options;
};

// Parameters with sound settings, each once, by first appearance. It owns all that it returns, and
// any number of threads may read one.
class ParameterList {
 public:
  struct Entry {
    std::string name;
    ParameterSettings settings;
  };

  // A name that is already here must come with the same settings.
  absl::Status Add(const std::string& name, const ParameterSettings& settings);
  absl::Status Add(const ParameterList& others);

  // Free and fixed.
  const std::vector<Entry>& all() const { return all_; }
  // The position of `name` in all().
  absl::StatusOr<size_t> Find(const std::string& name) const;

  // Of the free parameters, in the order of every point and gradient.
  const std::vector<std::string>& names() const { return names_; }
  const Point& start_values() const { return starts_; }
  const std::vector<double>& lower_bounds() const { return lower_; }
  const std::vector<double>& upper_bounds() const { return upper_; }

  const std::vector<std::string>& fixed_names() const { return fixed_names_; }
  const std::vector<double>& fixed_values() const { return fixed_values_; }

  // The start values, or the fixed values, but for those named.
  absl::StatusOr<Point> PointWith(const NamedValues& values) const;
  absl::StatusOr<std::vector<double>> FixedValuesWith(const NamedValues& values) const;

 private:
  std::vector<Entry> all_;
  std::map<std::string, size_t> positions_;
  std::vector<std::string> names_, fixed_names_;
  std::vector<double> starts_, lower_, upper_, fixed_values_;
};

}  // namespace gradwire

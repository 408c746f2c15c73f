// Builds the expressions that Python's gw.constraint does, operation for operation.

#include "gradwire/constraint.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <set>

#include "absl/strings/str_cat.h"
#include "client/cpp/node.h"
#include "gradwire/ir/text.h"

namespace gradwire {
namespace {

using internal::Node;
using Rows = std::vector<std::vector<double>>;

// Of a covariance's elements, in units of the two errors. It allows for printed digits.
constexpr double kMostAsymmetry = 1e-9;

Expr Faulty(const std::string& fault) {
  auto node = std::make_shared<Node>();
  node->fault = absl::InvalidArgumentError("a constraint's " + fault);
  return Expr(std::move(node));
}

bool AllFinite(const std::vector<double>& numbers) {
  return std::ranges::all_of(numbers, [](double number) { return std::isfinite(number); });
}

bool IsSymmetric(const Rows& matrix) {
  for (size_t i = 0; i < matrix.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      const double scale = std::sqrt(std::abs(matrix[i][i] * matrix[j][j]));
      if (std::abs(matrix[i][j] - matrix[j][i]) > kMostAsymmetry * scale) return false;
    }
  }
  return true;
}

// The lower triangle of the inverse of the Cholesky factor, which turns offsets into independent
// pulls. Empty unless the matrix is positive definite. Python rounds in the same order.
Rows Whitening(const Rows& covariance) {
  Rows factor, inverse;
  for (size_t i = 0; i < covariance.size(); ++i) {
    factor.emplace_back(i + 1);
    for (size_t j = 0; j <= i; ++j) {
      double rest = covariance[i][j];
      for (size_t k = 0; k < j; ++k) rest -= factor[i][k] * factor[j][k];
      if (j == i && !(rest > 0)) return {};
      factor[i][j] = j == i ? std::sqrt(rest) : rest / factor[j][j];
    }
    inverse.emplace_back(i + 1);
    for (size_t j = 0; j <= i; ++j) {
      double rest = j == i ? 1 : 0;
      for (size_t k = j; k < i; ++k) rest -= factor[i][k] * inverse[k][j];
      inverse[i][j] = rest / factor[i][i];
    }
  }
  return inverse;
}

constexpr double kTurn = 2 * std::numbers::pi;

// Whether these are the bounds of an angle, with pi to at least three digits.
bool SpansATurn(double low, double high) {
  return (low == 0 || low == -high) && std::abs(high - low - kTurn) < 0.005;
}

// `inner` has the periods of its operands.
double PeriodOfStep(const Node& node, const std::vector<double>& inner) {
  using ir::Op;
  const ParameterOptions& options = node.settings.options;
  if (node.op == Op::kParameter) {
    if (options.periodic) return options.upper - options.lower;
    return SpansATurn(options.lower, options.upper) ? kTurn : 0;
  }
  if (node.op == Op::kArg || node.op == Op::kAtan2) return kTurn;
  if (node.op == Op::kNeg || node.op == Op::kAdd || node.op == Op::kSub) {
    double least = 0;
    for (const double period : inner) {
      if (period != 0 && (least == 0 || !(period >= least))) least = period;
    }
    const auto fits = [&](double period) {
      return std::abs(std::remainder(period, least)) <= 1e-9 * period;
    };
    return least == 0 || std::ranges::all_of(inner, fits) ? least : std::nan("");
  }
  for (size_t k = 0; k < 2 && inner.size() == 2; ++k) {
    const auto* constant = std::get_if<double>(&node.operands[k]->attribute);
    if (constant == nullptr || *constant == 0) continue;
    if (node.op == Op::kMul) return inner[1 - k] * std::abs(*constant);
    if (node.op == Op::kDiv && k == 1) return inner[0] / std::abs(*constant);
  }
  return 0;
}

// What a turn of any phase adds to it, but for a whole factor. It is 0 if it holds no phase, and
// NaN if there is no such number.
double PeriodOf(const Node& root) {
  std::map<const Node*, double> periods;
  for (std::vector<const Node*> waiting = {&root}; !waiting.empty();) {
    const Node* node = waiting.back();
    std::vector<double> inner;
    for (const auto& operand : node->operands) {
      if (const auto known = periods.find(operand.get()); known != periods.end()) {
        inner.push_back(known->second);
      } else {
        waiting.push_back(operand.get());
      }
    }
    if (inner.size() < node->operands.size()) continue;
    periods[node] = PeriodOfStep(*node, inner);
    waiting.pop_back();
  }
  return periods.at(&root);
}

Expr Offset(const Expr& value, double mean) {
  const Expr offset = value - mean;
  const double period = PeriodOf(*Node::Of(value));
  if (std::isnan(period)) return Faulty("value adds phases of different periods");
  if (period == 0) return offset;
  return offset - period * Floor(offset / period + 0.5);
}

Expr HalfSquareOfPulls(const std::vector<Expr>& values, const std::vector<double>& means,
                       const Rows& whitening) {
  if (!AllFinite(means)) return Faulty("mean must be finite");
  std::vector<Expr> offsets, squares;
  for (size_t i = 0; i < values.size(); ++i) {
    offsets.push_back(Offset(values[i], means[i]));
    std::vector<Expr> pull;
    for (size_t j = 0; j <= i; ++j) {
      if (whitening[i][j] != 0) pull.push_back(whitening[i][j] * offsets[j]);
    }
    squares.push_back(IntegerPower(Add(pull), 2));
  }
  auto node = std::make_shared<Node>(*Node::Of(0.5 * Add(squares)));
  node->is_constraint = true;
  return Expr(std::move(node));
}

}  // namespace

bool internal::IsConstraint(const Expr& term) {
  std::vector<const Node*> waiting = {Node::Of(term).get()};
  std::set<const Node*> seen;
  while (!waiting.empty()) {
    const Node* node = waiting.back();
    waiting.pop_back();
    if (node->is_constraint || node->op == ir::Op::kRealConstant) continue;
    if (node->op != ir::Op::kAdd) return false;
    for (const auto& operand : node->operands) {
      if (seen.insert(operand.get()).second) waiting.push_back(operand.get());
    }
  }
  return true;
}

Expr Constraint(const Expr& value, double mean, double sigma) {
  if (!(sigma > 0 && std::isfinite(sigma))) {
    return Faulty("sigma must be positive and finite but is " + ir::ShortestText(sigma));
  }
  return HalfSquareOfPulls({value}, {mean}, {{1 / sigma}});
}

Expr Constraint(const std::vector<Expr>& values, const std::vector<double>& means,
                const Rows& covariance) {
  const size_t count = values.size();
  if (count == 0) return Faulty("list of values is empty");
  if (means.size() != count) {
    return Faulty(absl::StrCat(count, " values have ", means.size(), " means"));
  }
  const auto sound = [&](const auto& row) { return row.size() == count && AllFinite(row); };
  if (covariance.size() != count || !std::ranges::all_of(covariance, sound)) {
    return Faulty(absl::StrCat("covariance must be finite and ", count, "x", count));
  }
  if (!IsSymmetric(covariance)) return Faulty("covariance must be symmetric");
  const Rows whitening = Whitening(covariance);
  if (whitening.empty()) return Faulty("covariance must be positive definite");
  return HalfSquareOfPulls(values, means, whitening);
}

}  // namespace gradwire

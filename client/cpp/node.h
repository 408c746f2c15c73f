// One step of an expression, and what a model keeps of an integral.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "gradwire/expression.h"

namespace gradwire {
class Dataset;
}  // namespace gradwire

namespace gradwire::internal {

struct Ranged;

// One observable of a quadrature.
struct Axis {
  std::string observable;
  uint32_t pieces;
};

struct Node {
  // Does not recurse, so that a chain of any length can be dropped.
  ~Node();

  static const std::shared_ptr<const Node>& Of(const Expr& expression) { return expression.node_; }

  ir::Op op = ir::Op::kRealConstant;
  std::vector<std::shared_ptr<const Node>> operands;
  ir::Attribute attribute;

  std::string name;                // Of an input or a parameter, or the id of `dataset`.
  ir::Kind kind;                   // Of an input.
  ParameterSettings settings;      // Of a parameter.
  std::optional<int64_t> literal;  // Of a real constant that was written as an integer.
  absl::Status fault;              // One that the IR cannot express, and so cannot find.
  bool is_constraint = false;      // Known to be -ln L of a separate measurement.
  // If not null, the step is a parameter that stands for the integral of its one operand.
  std::shared_ptr<const Dataset> dataset;
  // If there are any, the step is a quadrature of its one operand. Only a Ranged has such steps.
  std::vector<Axis> axes;
  std::shared_ptr<const Ranged> ranged;  // Of the root of a saved model that has observables.
};

// What a model knows of its observables.
struct Ranges {
  static const Ranges& Of(const Model& model) {
    static const Ranges kNone;
    return model.contents_->ranges ? *model.contents_->ranges : kNone;
  }

  // Null unless it is, or is made from, a saved one with some.
  std::shared_ptr<const Ranged> ranged;
  bool is_root = false;  // Whether it is that saved model, and nothing more.
};

// A real integral, which stands in a model's kernel as a free parameter. Immutable.
struct LoweredIntegral {
  // The name of the parameter, before its number.
  static constexpr char kPrefix[] = "@integral";

  // The outermost ones, in the order of their parameters.
  static const std::vector<std::shared_ptr<const LoweredIntegral>>& In(const Model& model) {
    return model.contents_->integrals;
  }

  // `model`, with these in place of its own. They must stand for the same sums.
  static Model Replace(const Model& model,
                       std::vector<std::shared_ptr<const LoweredIntegral>> integrals) {
    auto contents = std::make_shared<Model::Contents>(*model.contents_);
    contents->integrals = std::move(integrals);
    return Model(std::move(contents));
  }

  Model integrand;
  std::shared_ptr<const Dataset> dataset;
};

// A scalar model of `root`, or `model` again, in which each parameter that `overrides` has takes
// its settings from there, in integrands too. They may fix a free parameter, but not free a fixed
// one.
absl::StatusOr<Model> WithSettings(const Expr& root, const ParameterList& overrides);
absl::StatusOr<Model> WithSettings(const Model& model, const ParameterList& overrides);

// Whether it is a Constraint, or a sum of those and of numbers.
bool IsConstraint(const Expr& term);

}  // namespace gradwire::internal

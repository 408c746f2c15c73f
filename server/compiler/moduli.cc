#include "server/compiler/moduli.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "gradwire/ir/builder.h"
#include "server/compiler/checkpoint.h"
#include "server/compiler/exactness.h"
#include "server/compiler/graph.h"

namespace gradwire::compiler {
namespace {

using ir::Op;
using ir::Value;
using ir::ValueId;

// These keep the pass linear in the size of a kernel.
constexpr size_t kMostFactors = 16;
constexpr int kMostVisits = 64;  // To values, in taking one apart.
constexpr double kMostPower = 16;

// base^power, or |base|^power.
struct Factor {
  ValueId base;
  bool modulus;
  double power;
};
using Product = std::vector<Factor>;

// where(condition, a, b), which takes a power in each branch.
struct Choice {
  ValueId condition;
  std::array<Product, 2> branches;
};

bool IsEven(double power) { return std::fmod(power, 2) == 0; }

void Multiply(Product& product, const Product& by) {
  for (const Factor& factor : by) {
    const auto same = std::ranges::find_if(product, [&](const Factor& other) {
      return other.base == factor.base && other.modulus == factor.modulus;
    });
    if (same == product.end()) {
      product.push_back(factor);
      continue;
    }
    same->power += factor.power;
    if (same->power == 0) product.erase(same);
  }
}

Product Raised(Product product, double power) {
  for (Factor& factor : product) factor.power *= power;
  return product;
}

std::vector<uint8_t> FindDependence(const ir::Kernel& kernel) {
  std::vector<uint8_t> found;
  found.reserve(kernel.values().size());
  for (const Value& value : kernel.values()) {
    const bool free = value.op == Op::kParameter && !kernel.parameters()[value.index()].fixed;
    uint8_t own = free ? kOnFree : value.op == Op::kInput ? kOnColumns : 0;
    for (const ValueId operand : value.operands) own |= found[operand];
    found.push_back(own);
  }
  return found;
}

// The kernel's own values keep their ids, and new ones follow them.
class Squarer {
 public:
  Squarer(const ir::Kernel& kernel, ir::Builder builder, std::vector<uint8_t> dependence)
      : kernel_(kernel), builder_(std::move(builder)), dependence_(std::move(dependence)) {}

  std::optional<ir::Kernel> Run() {
    for (ValueId id = 0; id < kernel_.values().size() && !failed_; ++id) {
      Checkpoint();
      moved_.push_back(Copy(id));
      if (IsSquare(At(id))) squares_.insert(moved_[id]);
      if (Mixed(id) && At(id).kind.is_number() && !Jumps(At(id))) Visit(id);
    }
    if (failed_ || moved_[kernel_.root()] == kernel_.root()) return std::nullopt;
    absl::StatusOr<ir::Kernel> made = builder_.FinishScalar(moved_[kernel_.root()]);
    if (!made.ok()) return std::nullopt;
    return *std::move(made);
  }

 private:
  const Value& At(ValueId id) const { return kernel_.values()[id]; }
  bool Mixed(ValueId id) const { return dependence_[id] == (kOnColumns | kOnFree); }
  bool Rooted(ValueId id) const { return products_.contains(id); }
  static double Exponent(const Value& value) {
    return std::get<ir::Exponent>(value.attribute).value;
  }

  // A kernel that would grow past a limit is left as it is.
  ValueId Push(Op op, std::vector<ValueId> operands, ir::Attribute attribute = {}) {
    uint8_t dependence = 0;
    for (const ValueId operand : operands) dependence |= dependence_[operand];
    const auto id = builder_.Push({op, std::move(operands), std::move(attribute)});
    failed_ |= !id.ok();
    if (!id.ok()) return 0;
    dependence_.push_back(dependence);
    return *id;
  }

  ValueId Copy(ValueId id) {
    const Value& value = At(id);
    if (Jumps(value)) return id;
    std::vector<ValueId> operands = value.operands;
    for (ValueId& operand : operands) operand = moved_[operand];
    return operands == value.operands ? id : Push(value.op, std::move(operands), value.attribute);
  }

  // Whether it is real, and by its form not negative, as a sum of squares is.
  bool IsSquare(const Value& value) const {
    const auto square = [&](ValueId id) { return squares_.contains(moved_[id]); };
    const std::vector<ValueId>& in = value.operands;
    if (!value.kind.is_real()) return false;
    switch (value.op) {
      case Op::kNormSqr:
        return true;
      case Op::kIntegerPower:
        return IsEven(Exponent(value));
      case Op::kAdd:
        return std::ranges::all_of(in, square);
      case Op::kMul:
        return in.size() == 2 && in[0] == in[1];
      case Op::kReal: {
        const Value& z = At(in[0]);
        return z.op == Op::kMul && z.operands.size() == 2 &&
               (IsConjugate(z.operands[0], z.operands[1]) ||
                IsConjugate(z.operands[1], z.operands[0]));
      }
      default:
        return false;
    }
  }

  bool IsConjugate(ValueId a, ValueId b) const {
    return At(a).op == Op::kConj && At(a).operands[0] == b;
  }

  void Visit(ValueId id) {
    visits_ = kMostVisits;
    std::optional<Product> product = Read(id);
    if (!product || product->size() > kMostFactors) return;
    if (std::ranges::any_of(*product, [](Factor f) { return std::abs(f.power) > kMostPower; })) {
      return;
    }
    const std::optional<ValueId> written = Write(*product, At(id).kind);
    if (written) moved_[id] = *written;
    const auto odd = [](Factor factor) { return factor.modulus && !IsEven(factor.power); };
    if (!written || std::ranges::any_of(*product, odd)) products_[id] = *std::move(product);
  }

  // Nothing unless the value takes a root, or has a factor that did.
  std::optional<Product> Read(ValueId id) {
    const Value& value = At(id);
    const auto rooted = [&](ValueId operand) { return Rooted(operand); };
    switch (value.op) {
      case Op::kAbs:
        return Modulus(value.operands[0]);
      case Op::kNormSqr:
        if (!Rooted(value.operands[0])) return std::nullopt;
        return Raised(Modulus(value.operands[0]), 2);
      case Op::kSqrt:
        return Root(value.operands[0], 0.5);
      case Op::kPow: {
        const Value& exponent = At(value.operands[1]);
        if (exponent.op != Op::kRealConstant) return std::nullopt;
        return Root(value.operands[0], std::get<double>(exponent.attribute));
      }
      case Op::kWhere:
        return value.kind.is_real() && std::ranges::any_of(value.operands, rooted) ? Branches(id)
                                                                                   : std::nullopt;
      case Op::kSin:
      case Op::kCos:
        return value.kind.is_real() ? Phases(value) : std::nullopt;
      default:
        return std::ranges::any_of(value.operands, rooted) ? TakeApart(id) : std::nullopt;
    }
  }

  // A choice within a choice is left alone, which bounds the work of writing one.
  std::optional<Product> Branches(ValueId id) {
    const std::vector<ValueId>& in = At(id).operands;
    Choice choice{moved_[in[0]], {Factors(in[1]), Factors(in[2])}};
    for (const Product& branch : choice.branches) {
      const auto nested = [&](Factor factor) { return choices_.contains(factor.base); };
      if (std::ranges::any_of(branch, nested)) return std::nullopt;
    }
    choices_[moved_[id]] = std::move(choice);
    return Product{{moved_[id], false, 1}};
  }

  // The factor with its power taken in each branch, if that leaves no root.
  std::optional<ValueId> WriteChoice(const Factor& factor) {
    if (factor.modulus && !IsEven(factor.power)) return std::nullopt;
    const Choice choice = choices_.at(factor.base);
    const auto first = Write(Raised(choice.branches[0], factor.power), ir::Kind::Real());
    const auto second = Write(Raised(choice.branches[1], factor.power), ir::Kind::Real());
    if (!first || !second) return std::nullopt;
    return Push(Op::kWhere, {choice.condition, *first, *second});
  }

  Product Factors(ValueId id) {
    if (Rooted(id)) return products_.at(id);
    std::optional<Product> parts = Mixed(id) && visits_-- > 0 ? TakeApart(id) : std::nullopt;
    if (parts) return *std::move(parts);
    return {{moved_[id], Mixed(id) && squares_.contains(moved_[id]), 1}};
  }

  // A divisor is a factor of its own, so that |A| / |A| stays NaN at zero.
  std::optional<Product> TakeApart(ValueId id) {
    const Value& value = At(id);
    Product product;
    switch (value.op) {
      case Op::kMul:
        if (value.operands.size() > kMostFactors) return std::nullopt;
        for (const ValueId operand : value.operands) Multiply(product, Factors(operand));
        return product;
      case Op::kNeg:
        product = Factors(value.operands[0]);
        Multiply(product, {{Push(Op::kRealConstant, {}, -1.0), false, 1}});
        return product;
      case Op::kDiv:
        product = Factors(value.operands[0]);
        Multiply(product, {{Reciprocal(value.operands[1]), false, 1}});
        return product;
      case Op::kIntegerPower:
        if (Exponent(value) <= 0) return std::nullopt;
        return Raised(Factors(value.operands[0]), Exponent(value));
      case Op::kNormSqr:
        return Raised(Modulus(value.operands[0]), 2);
      default:
        return std::nullopt;
    }
  }

  ValueId Reciprocal(ValueId id) {
    const auto [known, is_new] = reciprocals_.try_emplace(id);
    if (is_new) known->second = Push(Op::kDiv, {Push(Op::kRealConstant, {}, 1.0), moved_[id]});
    return known->second;
  }

  // |value|. A product of different mixed values stays whole, since its square is one of a sum.
  Product Modulus(ValueId id) {
    Product product;
    for (const Factor& factor : Factors(id)) {
      ValueId base = factor.base;
      while (base < kernel_.values().size() && At(base).op == Op::kConj) {
        base = moved_[At(base).operands[0]];
      }
      Multiply(product, {{base, true, factor.power}});
    }
    const auto mixed = std::ranges::count_if(product, [&](Factor f) { return Mixed(f.base); });
    return mixed > 1 && !Rooted(id) ? Product{{moved_[id], true, 1}} : product;
  }

  // A real power. What is not a modulus stays under it, to be NaN if it is negative.
  std::optional<Product> Root(ValueId id, double power) {
    if (!(power > 0)) return std::nullopt;
    Product moduli, others;
    for (const Factor& factor : Factors(id)) {
      const bool square = IsEven(factor.power) && builder_.KindOf(factor.base).is_real();
      if (factor.modulus || square) {
        Multiply(moduli, {{factor.base, true, factor.power * power}});
      } else if (Mixed(factor.base)) {
        return std::nullopt;
      } else {
        others.push_back(factor);
      }
    }
    if (moduli.empty()) return std::nullopt;
    if (others.empty()) return moduli;
    const std::optional<ValueId> rest = Write(others, ir::Kind::Real());
    if (!rest || Mixed(*rest)) return std::nullopt;
    moduli.push_back({Power(*rest, power), false, 1});
    return moduli;
  }

  // cos(arg z + a) is real(z exp(i a)) / |z|.
  std::optional<Product> Phases(const Value& value) {
    std::vector<std::pair<ValueId, bool>> pending = {{value.operands[0], false}}, phases, others;
    while (!pending.empty()) {
      if (visits_-- <= 0) return std::nullopt;
      const auto [id, negated] = pending.back();
      pending.pop_back();
      const Value& part = At(id);
      if (!Mixed(id) || (part.op != Op::kAdd && part.op != Op::kSub && part.op != Op::kNeg)) {
        (Mixed(id) && part.op == Op::kArg ? phases : others).emplace_back(id, negated);
        continue;
      }
      for (size_t k = 0; k < part.operands.size(); ++k) {
        const bool flips = part.op == Op::kNeg || (part.op == Op::kSub && k == 1);
        pending.emplace_back(part.operands[k], negated != flips);
      }
    }
    if (phases.empty()) return std::nullopt;

    Product product;
    std::vector<ValueId> turns;
    const auto turn = [&](ValueId z, bool back) {
      turns.push_back(back ? Push(Op::kConj, {z}) : z);
    };
    for (const auto& [id, negated] : others) {
      const ValueId cosine = Push(Op::kCos, {moved_[id]});
      turn(Push(Op::kComplex, {cosine, Push(Op::kSin, {moved_[id]})}), negated);
    }
    for (const auto& [id, negated] : phases) {
      turn(moved_[At(id).operands[0]], negated);
      Multiply(product, Raised(Modulus(At(id).operands[0]), -1));
    }
    const ValueId whole = Push(Op::kMul, std::move(turns));
    product.push_back({Push(value.op == Op::kCos ? Op::kReal : Op::kImag, {whole}), false, 1});
    return product;
  }

  ValueId Power(ValueId base, double power) {
    if (power == 1) return base;
    if (power == 0.5) return Push(Op::kSqrt, {base});
    if (power != std::floor(power)) {
      return Push(Op::kPow, {base, Push(Op::kRealConstant, {}, power)});
    }
    return Push(Op::kIntegerPower, {base}, ir::Exponent{static_cast<int32_t>(power)});
  }

  // Nothing if a root of a mixed value would remain. The mixed factors come last.
  std::optional<ValueId> Write(Product product, ir::Kind kind) {
    const auto whole = [&](Factor factor) {
      return !factor.modulus || squares_.contains(factor.base) ? factor.power : factor.power / 2;
    };
    for (const Factor& factor : product) {
      if (factor.power < 0 || factor.power > kMostPower) return std::nullopt;
      if (Mixed(factor.base) && whole(factor) != std::floor(whole(factor))) return std::nullopt;
    }
    if (product.empty()) return std::nullopt;
    for (Factor& factor : product) {
      if (!choices_.contains(factor.base)) continue;
      const std::optional<ValueId> chosen = WriteChoice(factor);
      if (!chosen) return std::nullopt;
      factor = {*chosen, false, 1};
    }
    const auto is_mixed = [&](const Factor& factor) { return Mixed(factor.base); };
    Product mixed;
    std::ranges::copy_if(product, std::back_inserter(mixed), is_mixed);
    std::erase_if(product, is_mixed);
    product.insert(product.end(), mixed.begin(), mixed.end());
    std::vector<ValueId> factors;
    for (const Factor& factor : product) {
      if (whole(factor) == factor.power) {
        factors.push_back(Power(factor.base, factor.power));
      } else if (IsEven(factor.power)) {
        factors.push_back(Power(Push(Op::kNormSqr, {factor.base}), whole(factor)));
      } else {
        factors.push_back(Power(Push(Op::kAbs, {factor.base}), factor.power));
      }
    }
    const ValueId written = Push(Op::kMul, std::move(factors));
    return builder_.KindOf(written) == kind ? std::optional(written) : std::nullopt;
  }

  const ir::Kernel& kernel_;
  ir::Builder builder_;
  std::vector<uint8_t> dependence_;  // By value, old and new.
  std::vector<ValueId> moved_;       // By old value: what stands for it.
  absl::flat_hash_set<ValueId> squares_;
  absl::flat_hash_map<ValueId, Product> products_;  // Of the old values that still hold a root.
  absl::flat_hash_map<ValueId, Choice> choices_;    // By what stands for each.
  absl::flat_hash_map<ValueId, ValueId> reciprocals_;
  int visits_ = 0;
  bool failed_ = false;
};

}  // namespace

std::optional<ir::Kernel> SquareModuli(const ir::Kernel& kernel) {
  if (kernel.form() != ir::Form::kScalar) return std::nullopt;
  std::vector<uint8_t> dependence = FindDependence(kernel);
  bool has_root = false;
  for (ValueId id = 0; id < dependence.size(); ++id) {
    const Op op = kernel.values()[id].op;
    has_root |= dependence[id] == (kOnColumns | kOnFree) &&
                (op == Op::kAbs || op == Op::kSqrt || op == Op::kPow);
  }
  if (!has_root) return std::nullopt;
  absl::StatusOr<ir::Builder> builder = ir::Builder::Extending(kernel);
  if (!builder.ok()) return std::nullopt;
  return Squarer(kernel, *std::move(builder), std::move(dependence)).Run();
}

}  // namespace gradwire::compiler

#include "server/fit/by_values.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace gradwire::fit {
namespace {

constexpr int kRounds = 30, kTurnings = 8, kTrials = 50;
// In units: a fall that starts the search again, and the rise past which no ripple is looked for.
constexpr double kLower = 1e-5, kBeyondRipples = 12;
constexpr double kLeastRise = 1e-4;                      // That is not flat.
constexpr double kFirstStep = 1e-2, kLongestStep = 1e4;  // In natural scales.
// The eigenvalues of the correlations at which the directions are left as they are, at which they
// will do after the last turning, and below which they are not trusted to stretch one.
constexpr double kUncorrelated = 0.8, kTolerable = 0.3, kLeastEigenvalue = 0.01;
// A rise that grows faster than a square, as along a curved valley, determines nothing. At a
// quarter of the length it has little curvature left, because the parameters' own curvatures
// cancel. That tells it from the straight piece between two kinks, and from the side of a ripple.
constexpr double kFine = 0.25, kLeastCurvature = 0.25, kOwnCurvature = 2, kCancelled = 0.05;

// A kink holds its parameter if the gradient jumps there by a good share of its change over a whole
// error. Such a parameter does not follow the others. The shares are tried in turn, and none at
// first.
constexpr double kHoldingShares[] = {kInfinity, 0.3, 0.02};
constexpr double kAcrossKink = 1e-2;  // In errors.

// What the values say along one direction.
struct Reach {
  double length = kInfinity;  // For a rise of half a unit. Infinite if the direction is flat.
  // From the end at -length to that at +length, and halved.
  Vector change, plain_change;
};

// The likelihood around one point. Keeps references to its arguments.
class Neighbourhood {
 public:
  Neighbourhood(Probe& probe, const Box& box, const Local& centre, double unit)
      : probe_(probe), box_(box), centre_(centre), unit_(unit) {}

  // The lowest point that has been seen, if it is clearly below the centre.
  Local& lower() { return lower_; }

  // The rise is the mean of both sides, which takes out any slope, unless only one can be reached.
  Task<Reach> Along(std::span<const double> direction, double length) {
    const double longest = kLongestStep / SizeOf(direction);
    double too_short = 0, too_long = kInfinity;
    Reach found;
    for (int count = 0; count < kTrials && length < longest && too_long > 1.01 * too_short;
         ++count) {
      const Local low = co_await At(direction, -length), high = co_await At(direction, length);
      double rise = kInfinity;
      if (low.valid() || high.valid()) {
        const bool both = low.valid() && high.valid();
        const Local &from = low.valid() ? low : centre_, &to = high.valid() ? high : centre_;
        rise =
            both ? 0.5 * (low.value + high.value) - centre_.value : std::abs(to.value - from.value);
        rise /= unit_;
        if (rise > kLeastRise) {
          const double stretch = std::sqrt(0.5 / rise);
          found = Between(from, to, both ? 0.5 * stretch : stretch);
          found.length = length * stretch;
        }
        if (std::abs(rise - 0.5) < 0.05) co_return found;
      }
      (rise < 0.5 ? too_short : too_long) = length;
      length *= rise > 0 ? std::clamp(std::sqrt(0.5 / rise), 0.125, 8.0) : 8;
      const bool bracketed = too_short > 0 && too_long < kInfinity;
      if (bracketed && (count % 2 == 1 || !(too_short < length && length < too_long))) {
        length = std::sqrt(too_short * too_long);
      }
    }
    co_return found;
  }

  // The gradient's change over a short part of `step`, as if it went on to the end.
  Task<Reach> Finely(std::span<const double> step, double part = kFine) {
    const Local low = co_await At(step, -part), high = co_await At(step, part);
    const double parts = low.valid() && high.valid() ? 2 * part : part;
    co_return Between(low.valid() ? low : centre_, high.valid() ? high : centre_, 1 / parts);
  }

  // Half the distance, in steps, beyond which the rise on one side stays above two units. It is NaN
  // if there is none. `step` is one error long.
  Task<double> WidthOverRipples(std::span<const double> step, int side) {
    constexpr double kGrowth = 1.3, kFurthest = 1e3, kTwoErrors = 2;
    double width = kNaN, inner = 0, inner_height = 0;
    for (int count = 0; inner < kFurthest; ++count) {
      const double outer = 0.5 * std::pow(kGrowth, count);
      const Local far = co_await At(step, side * outer);
      if (!far.valid()) break;
      const double rise = (far.value - centre_.value) / unit_;
      const double height = std::sqrt(2 * std::max(rise, 0.0));
      if (inner_height < kTwoErrors && height >= kTwoErrors) {
        width = std::lerp(inner, outer, (kTwoErrors - inner_height) / (height - inner_height));
      }
      if (rise > kBeyondRipples) break;
      inner = outer;
      inner_height = height;
    }
    co_return width / kTwoErrors;
  }

  // Looks for the lowest point within half of `step`.
  Task<bool> Slide(std::span<const double> step) {
    constexpr int kHalvings = 16;
    double before = 0, beyond = Dot(centre_.gradient, step) < 0 ? 0.5 : -0.5;
    for (int count = 0; count < kHalvings; ++count) {
      const double middle = 0.5 * (before + beyond);
      const Local there = co_await At(step, middle);
      (there.valid() && Dot(there.gradient, step) * middle < 0 ? before : beyond) = middle;
    }
    co_return true;
  }

 private:
  double SizeOf(std::span<const double> direction) const {
    double most = 0;
    for (size_t k = 0; k < direction.size(); ++k) {
      most = std::max(most, std::abs(direction[k]) / NaturalScale(centre_.point[k]));
    }
    return most;
  }

  static Reach Between(const Local& from, const Local& to, double factor) {
    Reach reach{.change = Vector(to.point.size()), .plain_change = Vector(to.point.size())};
    AddScaled(reach.change, factor, to.gradient);
    AddScaled(reach.change, -factor, from.gradient);
    AddScaled(reach.plain_change, factor, to.plain_gradient);
    AddScaled(reach.plain_change, -factor, from.plain_gradient);
    return reach;
  }

  // Invalid outside the box.
  Task<Local> At(std::span<const double> direction, double length) {
    Vector point = centre_.point;
    AddScaled(point, length, direction);
    if (point != box_.Clipped(point)) co_return Local();
    Local found = co_await probe_.At(std::move(point), Want::kSplitGradient);
    if (found.value < std::min(lower_.value, centre_.value - kLower * unit_)) lower_ = found;
    co_return found;
  }

  Probe& probe_;
  const Box& box_;
  const Local& centre_;
  const double unit_;
  Local lower_;
};

// Directions that are each one error long, one a row, with their dual basis.
struct Frame {
  // `correlations` has a row for each direction.
  Matrix InParameters(const Matrix& correlations, double unit) const {
    Matrix hessian = Product(Transpose(duals), Product(correlations, duals));
    for (double& entry : hessian.entries) entry *= unit;
    Symmetrise(hessian);
    return hessian;
  }

  // Turns them as little as takes out their correlations.
  void Turn(const Eigensystem& system) {
    Matrix stretched = system.vectors, shrunk = system.vectors;
    for (size_t row = 0; row < stretched.rows; ++row) {
      const double root = std::sqrt(std::max(system.values[row], kLeastEigenvalue));
      for (double& entry : stretched[row]) entry /= root;
      for (double& entry : shrunk[row]) entry *= root;
    }
    const Matrix back = Transpose(system.vectors);
    steps = Product(Product(back, stretched), steps);
    duals = Product(Product(back, shrunk), duals);
  }

  Matrix steps, duals;
};

class Search {
 public:
  Search(Probe& probe, const Box& box, double unit) : probe_(probe), box_(box), unit_(unit) {}

  Task<Ending> Run(Vector start) {
    here_ = co_await probe_.At(std::move(start), Want::kSplitGradient);
    std::string note = "the likelihood has kinks or ripples, and its values kept falling";
    for (int round = 0; round < kRounds && here_.valid(); ++round) {
      Neighbourhood around(probe_, box_, here_, unit_);
      bool measured = false;
      for (size_t k = 0; k < std::size(kHoldingShares) && !measured; ++k) {
        if (k > 0 && (round == 0 || around.lower().valid())) break;
        measured = co_await Measure(around, kHoldingShares[k]);
      }
      if (round > 0 && !around.lower().valid()) {
        if (measured) co_return co_await Conclude();
        note = "the likelihood has kinks or ripples, and its values show no steady curvature";
        break;
      }
      if (around.lower().valid()) here_ = std::move(around.lower());
      co_await Descend();
    }
    co_return Ending{v1::FIT_STATUS_UNCONVERGED, here_.point, here_.value, std::move(note)};
  }

 private:
  bool IsPinned(size_t k) const {
    return box_.IsHeld(k) ||
           (here_.gradient[k] != 0 && here_.point[k] == box_.Ahead(k, -here_.gradient[k]));
  }

  // The axes of the parameters that can move, and that change something.
  Task<bool> StartFrame(Neighbourhood& around) {
    const size_t size = here_.point.size();
    lengths_.resize(size, kInfinity);
    std::vector<size_t> moving;
    for (size_t k = 0; k < size; ++k) {
      Vector axis(size);
      axis[k] = 1;
      const double guess =
          lengths_[k] < kInfinity ? lengths_[k] : kFirstStep * NaturalScale(here_.point[k]);
      if (box_.IsHeld(k)) continue;
      const Reach reach = co_await around.Along(axis, guess);
      lengths_[k] = reach.length;
      if (lengths_[k] < kInfinity && !IsPinned(k)) moving.push_back(k);
    }
    frame_ = {Matrix(moving.size(), size), Matrix(moving.size(), size)};
    for (size_t row = 0; row < moving.size(); ++row) {
      frame_.steps[row][moving[row]] = lengths_[moving[row]];
      frame_.duals[row][moving[row]] = 1 / lengths_[moving[row]];
    }
    co_return true;
  }

  // Whether the frame settled. A flat direction gets a row and a column of zeros.
  Task<bool> Measure(Neighbourhood& around, double holding_share) {
    co_await StartFrame(around);
    const size_t size = frame_.steps.rows;
    on_kink_.assign(size, false);
    for (size_t row = 0; row < size && holding_share < kInfinity; ++row) {
      const Reach near = co_await around.Finely(frame_.steps[row], kAcrossKink);
      const Reach whole = co_await around.Finely(frame_.steps[row], 1);
      on_kink_[row] = kAcrossKink * Dot(near.change, frame_.steps[row]) >
                      holding_share * Dot(whole.change, frame_.steps[row]);
    }
    for (int turnings = 0; !around.lower().valid(); ++turnings) {
      std::vector<Reach> reaches;
      for (size_t row = 0; row < size; ++row) {
        Reach reach = co_await around.Along(frame_.steps[row], 1);
        if (reach.length < kInfinity) {
          for (double& entry : frame_.steps[row]) entry *= reach.length;
          for (double& entry : frame_.duals[row]) entry /= reach.length;
        }
        reaches.push_back(std::move(reach));
      }
      Correlate(reaches);
      if (!AllFinite(correlations_.entries)) co_return false;
      const Eigensystem system = Diagonalise(correlations_);
      const double least = size == 0 ? 1 : system.values[0];
      if (least > (turnings < kTurnings ? kUncorrelated : kTolerable)) {
        for (size_t row = 0; row < size; ++row) {
          if (reaches[row].length == kInfinity) {
            correlations_[row][row] = 0;
            continue;
          }
          co_await around.Slide(frame_.steps[row]);
          const double low = co_await around.WidthOverRipples(frame_.steps[row], -1);
          const double high = co_await around.WidthOverRipples(frame_.steps[row], 1);
          if (low + high > 2) Widen(row, (low + high) / 2);
          reaches[row] = co_await around.Finely(frame_.steps[row]);
        }
        fine_ = Curvatures(reaches, &Reach::change);
        co_return AllFinite(fine_.entries);
      }
      if (turnings == kTurnings) break;
      frame_.Turn(system);
    }
    co_return false;
  }

  // Each pair is seen from both directions. A step that barely crosses another's kink changes that
  // one's gradient outright, so the smaller of the two is believed.
  Matrix Curvatures(const std::vector<Reach>& reaches, Vector Reach::* change) const {
    Matrix curvatures(reaches.size(), reaches.size());
    for (size_t i = 0; i < reaches.size(); ++i) {
      for (size_t j = 0; j < reaches.size(); ++j) {
        if (i != j && (on_kink_[i] || on_kink_[j])) continue;
        const double one = Dot(reaches[i].*change, frame_.steps[j]);
        const double other = Dot(reaches[j].*change, frame_.steps[i]);
        if (one * other > 0)
          curvatures[i][j] = (std::abs(one) < std::abs(other) ? one : other) / unit_;
      }
    }
    return curvatures;
  }

  void Correlate(const std::vector<Reach>& reaches) {
    const Matrix whole = Curvatures(reaches, &Reach::change);
    correlations_ = whole;
    plain_ = Curvatures(reaches, &Reach::plain_change);
    for (size_t i = 0; i < whole.rows; ++i) {
      for (size_t j = 0; j < whole.rows; ++j) {
        const double both = whole[i][i] * whole[j][j], share = both > 0 ? 1 / std::sqrt(both) : 0;
        correlations_[i][j] = i == j ? 1 : std::clamp(share * whole[i][j], -1.0, 1.0);
        plain_[i][j] *= share;
      }
    }
  }

  // The minimum is on a kink or in a ripple, where the values rise sooner than they do on the
  // whole.
  void Widen(size_t row, double factor) {
    for (Matrix* matrix : {&correlations_, &plain_}) {
      for (size_t k = 0; k < matrix->rows; ++k) {
        (*matrix)[row][k] /= factor;
        (*matrix)[k][row] /= factor;
      }
    }
  }

  // Takes the curvature out of each direction that only leaves a curved symmetry.
  void FlattenValleys(const Matrix& exact_hessian) {
    const Eigensystem system = Diagonalise(fine_);
    const Matrix steps = Product(system.vectors, frame_.steps);
    for (size_t row = 0; row < steps.rows && system.values[row] < kLeastCurvature; ++row) {
      double own = 0, together = 0;
      for (size_t k = 0; k < steps.columns; ++k) {
        own += std::pow(steps[row][k], 2) * std::abs(exact_hessian[k][k]);
        together += steps[row][k] * Dot(exact_hessian[k], steps[row]);
      }
      if (own < kOwnCurvature * unit_ || std::abs(together) > kCancelled * own) continue;
      Matrix across(steps.rows, steps.rows);
      for (size_t k = 0; k < across.rows; ++k) {
        across[k][k] = 1;
        AddScaled(across[k], -system.vectors[row][k], system.vectors[row]);
      }
      correlations_ = Product(across, Product(correlations_, across));
    }
  }

  Task<Ending> Conclude() {
    Local local = co_await probe_.At(here_.point, Want::kVerdict);
    if (!local.valid() && probe_.likelihood().sandwich) {
      co_return Ending{v1::FIT_STATUS_INVALID, here_.point, here_.value,
                       "the fit ended on a kink, where the scatter of the scores is not finite"};
    }
    if (!local.valid()) (local = here_).evidence = Evidence{.unit = unit_};
    if (local.hessian.rows > 0) FlattenValleys(local.hessian);
    local.hessian = frame_.InParameters(correlations_, unit_);
    local.exact = true;
    if (probe_.likelihood().sandwich)
      local.evidence->plain_hessian = frame_.InParameters(plain_, unit_);
    for (size_t k = 0; k < local.point.size(); ++k) {
      if (!IsPinned(k)) local.gradient[k] = 0;
    }
    Ending ending{v1::FIT_STATUS_MINIMUM, here_.point, here_.value};
    ending.verdict = co_await Verdict::Of(probe_, box_, std::move(local));
    if (!ending.verdict->Undetermined().empty()) ending.status = v1::FIT_STATUS_SINGULAR;
    ending.from_values = true;
    co_return ending;
  }

  Task<bool> Descend() {
    constexpr double kNoFall = 1e-9;
    const size_t size = here_.point.size(), patience = 10 + 2 * size;
    Matrix inverse(size, size);
    for (size_t k = 0; k < size; ++k) {
      if (lengths_[k] < kInfinity) inverse[k][k] = lengths_[k] * lengths_[k] / unit_;
    }
    double mark = here_.value;
    for (size_t count = 1; count <= 30 * patience; ++count) {
      Vector gradient = here_.gradient, direction(size);
      for (size_t k = 0; k < size; ++k) gradient[k] = IsPinned(k) ? 0 : gradient[k];
      for (size_t k = 0; k < size; ++k) direction[k] = IsPinned(k) ? 0 : -Dot(inverse[k], gradient);
      Local next = co_await SearchLine(direction);
      if (!next.valid()) break;
      Learn(next, inverse);
      here_ = std::move(next);
      if (count % patience != 0) continue;
      if (mark - here_.value < kNoFall * unit_) break;
      mark = here_.value;
    }
    co_return true;
  }

  // The slope must have risen, but may have any size, as it does beyond a kink.
  Task<Local> SearchLine(const Vector& direction) {
    constexpr double kFall = 1e-4, kRise = 0.5;
    const double slope = Dot(here_.gradient, direction);
    double too_short = 0, too_long = kInfinity, length = 1;
    Local best;
    for (int count = 0; count < kTrials && slope < 0; ++count) {
      Vector point = here_.point;
      AddScaled(point, length, direction);
      const Vector clipped = box_.Clipped(point);
      if (clipped == here_.point) break;
      Local trial = co_await probe_.At(clipped, Want::kSplitGradient);
      if (trial.value < here_.value + kFall * length * slope) {
        best = std::move(trial);
        if (clipped != point || Dot(best.gradient, direction) > kRise * slope) break;
        too_short = length;
      } else {
        too_long = length;
      }
      length = too_long < kInfinity ? 0.5 * (too_short + too_long) : 2 * length;
    }
    co_return best;
  }

  // The BFGS update of the inverse Hessian.
  void Learn(const Local& next, Matrix& inverse) const {
    Vector move = next.point, change = next.gradient, pulled(move.size());
    AddScaled(move, -1, here_.point);
    AddScaled(change, -1, here_.gradient);
    for (size_t k = 0; k < move.size(); ++k) change[k] = move[k] == 0 ? 0 : change[k];
    const double product = Dot(move, change);
    if (!(product > 0)) return;
    for (size_t k = 0; k < move.size(); ++k) pulled[k] = Dot(inverse[k], change) / product;
    const double own = (1 + Dot(change, pulled)) / product;
    for (size_t k = 0; k < move.size(); ++k) {
      AddScaled(inverse[k], own * move[k] - pulled[k], move);
      AddScaled(inverse[k], -move[k], pulled);
    }
  }

  Probe& probe_;
  const Box& box_;
  const double unit_;
  Local here_;
  Vector lengths_;  // Along each axis.
  Frame frame_;
  std::vector<bool> on_kink_;  // For each of its directions.
  // In the frame. The second is the share of the plain parts, and the third is on a short scale.
  Matrix correlations_, plain_, fine_;
};

}  // namespace

Task<Ending> MinimiseByValues(Probe& probe, const Box& box, Vector start, double unit) {
  Search search(probe, box, unit);
  Ending ending = co_await search.Run(std::move(start));
  ending.unit = unit;
  co_return ending;
}

Task<double> ErrorAlongAxis(Probe& probe, const Box& box, const Local& centre, uint32_t k,
                            double unit) {
  Neighbourhood around(probe, box, centre, unit);
  Vector axis(centre.point.size());
  axis[k] = 1;
  const Reach reach = co_await around.Along(axis, kFirstStep * NaturalScale(centre.point[k]));
  co_return reach.length;
}

}  // namespace gradwire::fit

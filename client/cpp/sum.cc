// Sums: many terms at many points, with their matrices in pieces, in as few requests as fit.
//
// Each shard's sum is kept apart until all have come, and then they are added in order. So the bits
// depend neither on where the shards lie nor on which replica answers first.

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cpp/parcels.h"
#include "gradwire/status_macros.h"

namespace gradwire {
namespace {

using internal::Access;
using internal::BadAnswer;
using internal::Load;
using Sums = std::vector<std::vector<PointSum>>;

Derivatives DerivativesOf(const SumOptions& options) {
  const bool implied = options.moments && options.derivatives == Derivatives::kNone;
  return implied ? Derivatives::kGradient : options.derivatives;
}

// The sizes of a term's answer at one point.
struct Layout {
  explicit Layout(const Term& term)
      : side(term.kernel.model().kernel().free_count()),
        complex(term.kernel.model().kernel().derivative_kind().is_complex()),
        gradient(DerivativesOf(term.options) != Derivatives::kNone),
        hessian(term.options.derivatives == Derivatives::kHessian),
        moments(term.options.moments) {}

  uint64_t side;
  bool complex, gradient, hessian, moments;
};

// A caller's term on one shard of its dataset.
struct Share {
  const Term* term;
  const internal::Shard* shard;
  std::vector<PointSum> sums;  // One for each point.
};

// What one term of a request asks for: a run of a caller's points, and of the matrices' rows.
struct Piece {
  Share* share;
  uint64_t first_point;
  uint64_t first_row, row_count;
};

absl::Status Pack(Share& share, const internal::Holding& holding, const Load& room,
                  internal::Parcels& parcels, std::vector<Piece>& pieces) {
  const Term& term = *share.term;
  const internal::CompiledKernel& kernel = Access::Of(term.kernel);
  const Layout layout(term);
  const uint64_t row_bytes = kernel.BytesPerMatrixRow(layout.hessian, layout.moments);
  const uint64_t most_rows =
      row_bytes == 0 ? UINT64_MAX : std::max<uint64_t>(room.matrix_bytes / row_bytes, 1);
  const uint64_t most_points = std::min(most_rows / std::max<uint64_t>(layout.side, 1),
                                        room.bytes / kernel.bytes_per_point());
  GW_ASSIGN_OR_RETURN(const auto runs,
                      kernel.ToMessages(term.points, term.options.fixed, most_points));
  uint64_t first_point = 0;
  for (const v1::Points& run : runs) {
    uint64_t first_row = 0;
    do {
      const uint64_t rows = std::min(most_rows, layout.side - first_row);
      v1::Term message;
      *message.mutable_points() = run;
      message.set_summand(static_cast<v1::Summand>(term.options.summand));
      message.set_derivatives(static_cast<v1::Derivatives>(DerivativesOf(term.options)));
      message.set_moments(layout.moments);
      message.set_skip_invalid_search(term.options.skip_invalid_search);
      if (const auto seed = term.options.bootstrap_seed)
        message.mutable_bootstrap()->set_seed(*seed);
      if (rows < layout.side) {
        message.mutable_matrix_rows()->set_first(static_cast<uint32_t>(first_row));
        message.mutable_matrix_rows()->set_count(static_cast<uint32_t>(rows));
      }
      parcels.Add(std::move(message), &kernel, *share.shard, holding);
      pieces.push_back({&share, first_point, first_row, rows});
      first_row += rows;
    } while (first_row < layout.side);
    first_point += run.count();
  }
  return absl::OkStatus();
}

absl::Status Append(const char* name, const google::protobuf::RepeatedField<double>& sent,
                    bool wanted, uint64_t size, std::vector<double>& to) {
  if (std::cmp_not_equal(sent.size(), wanted ? size : 0)) {
    return BadAnswer(absl::StrCat(name, " has the wrong length"));
  }
  to.insert(to.end(), sent.begin(), sent.end());
  return absl::OkStatus();
}

// Pieces come in the order of their rows. Each repeats all but the matrices.
absl::Status ReadPoint(const Layout& layout, const Piece& piece, const v1::PointSum& sent,
                       PointSum& sum) {
  if (sent.has_moments() != layout.moments) return BadAnswer("its moments are not as asked");
  if (piece.first_row == 0) {
    sum.value = sent.value();
    sum.value_imag = sent.value_imag();
    GW_RETURN_IF_ERROR(
        Append("a gradient", sent.gradient(), layout.gradient, layout.side, sum.gradient));
    GW_RETURN_IF_ERROR(Append("a gradient", sent.gradient_imag(), layout.gradient && layout.complex,
                              layout.side, sum.gradient_imag));
    if (layout.moments) {
      Moments& moments = sum.moments.emplace(Moments{sent.moments().weight_squares()});
      GW_RETURN_IF_ERROR(
          Append("a moment", sent.moments().gradient(), true, layout.side, moments.gradient));
    }
  }
  const uint64_t size = piece.row_count * layout.side;
  GW_RETURN_IF_ERROR(Append("a Hessian", sent.hessian(), layout.hessian, size, sum.hessian));
  GW_RETURN_IF_ERROR(Append("a Hessian", sent.hessian_imag(), layout.hessian && layout.complex,
                            size, sum.hessian_imag));
  if (sum.moments) {
    GW_RETURN_IF_ERROR(Append("a moment", sent.moments().outer(), true, size, sum.moments->outer));
  }
  if (const v1::InvalidEvents& invalid = sent.invalid(); invalid.count() > 0) {
    // Pieces may count the same events, so their counts do not add.
    const bool first = sum.invalid.count == 0 || invalid.first_row() < sum.invalid.first_row;
    if (first) sum.invalid.first_row = invalid.first_row();
    sum.invalid.count = std::max(sum.invalid.count, invalid.count());
  }
  return absl::OkStatus();
}

// The server's matrices are symmetric only to rounding.
void Symmetrise(uint64_t side, std::vector<double>& matrix) {
  if (matrix.empty()) return;
  for (uint64_t row = 0; row < side; ++row) {
    for (uint64_t column = 0; column <= row; ++column) {
      double& below = matrix[row * side + column];
      double& above = matrix[column * side + row];
      below = above = 0.5 * below + 0.5 * above;
    }
  }
}

absl::Status ReadPiece(const Piece& piece, const v1::TermResult& result) {
  const Layout layout(*piece.share->term);
  for (int k = 0; k < result.points_size(); ++k) {
    PointSum& sum = piece.share->sums[piece.first_point + k];
    sum.weight_sum = result.weight_sum();
    GW_RETURN_IF_ERROR(ReadPoint(layout, piece, result.points(k), sum));
    if (piece.first_row + piece.row_count == layout.side) {
      Symmetrise(layout.side, sum.hessian);
      Symmetrise(layout.side, sum.hessian_imag);
      if (sum.moments) Symmetrise(layout.side, sum.moments->outer);
    }
  }
  return absl::OkStatus();
}

absl::Status SumOn(const internal::Connection& replica,
                   std::span<const internal::Assignment> assignments, const Load& room,
                   std::vector<Share>& shares) {
  internal::Parcels parcels(room);
  std::vector<Piece> pieces;
  for (const auto& [index, holding] : assignments) {
    Share& share = shares[index];
    share.sums.assign(share.term->points.size(), {});  // A lost replica may have begun them.
    GW_RETURN_IF_ERROR(Pack(share, *holding, room, parcels, pieces));
  }
  return parcels.Send(replica, [&](size_t k, const v1::TermResult& result) {
    return ReadPiece(pieces[k], result);
  });
}

void Add(const std::vector<double>& part, std::vector<double>& total) {
  for (size_t k = 0; k < total.size(); ++k) total[k] += part[k];
}

// `part` is of a later shard than any in `total`.
void Add(const PointSum& part, PointSum& total) {
  total.value += part.value;
  total.value_imag += part.value_imag;
  total.weight_sum += part.weight_sum;
  Add(part.gradient, total.gradient);
  Add(part.gradient_imag, total.gradient_imag);
  Add(part.hessian, total.hessian);
  Add(part.hessian_imag, total.hessian_imag);
  if (total.moments) {
    total.moments->weight_squares += part.moments->weight_squares;
    Add(part.moments->gradient, total.moments->gradient);
    Add(part.moments->outer, total.moments->outer);
  }
  if (total.invalid.count == 0) total.invalid.first_row = part.invalid.first_row;
  total.invalid.count += part.invalid.count;
}

absl::StatusOr<Sums> SumTerms(const internal::Cluster& cluster, const std::vector<Term>& terms) {
  std::vector<Share> shares;
  std::vector<const internal::Shard*> shards;
  for (size_t k = 0; k < terms.size(); ++k) {
    const Term& term = terms[k];
    const internal::CompiledKernel& kernel = Access::Of(term.kernel);
    if (&kernel.cluster() != &cluster) {
      return absl::InvalidArgumentError(
          absl::StrCat("the kernel of term ", k, " belongs to another client"));
    }
    GW_RETURN_IF_ERROR(Access::Of(term.dataset).CheckCluster(cluster));
    GW_RETURN_IF_ERROR(kernel.CheckUse({term.options.summand, term.options.derivatives}));
    for (const auto& shard : Access::Of(term.dataset).shards) {
      shares.push_back({&term, shard.get()});
      shards.push_back(shard.get());
    }
  }
  GW_RETURN_IF_ERROR(internal::OnEveryShard(
      cluster, shards,
      [&](const internal::Connection& replica, std::span<const internal::Assignment> assignments) {
        return SumOn(replica, assignments, internal::RoomOf(cluster), shares);
      }));
  Sums sums;
  const Term* last = nullptr;
  for (Share& share : shares) {
    if (std::exchange(last, share.term) != share.term) {
      sums.push_back(std::move(share.sums));
    } else {
      for (size_t k = 0; k < share.sums.size(); ++k) Add(share.sums[k], sums.back()[k]);
    }
  }
  return sums;
}

}  // namespace

absl::StatusOr<Sums> Client::Sum(const std::vector<Term>& terms) const {
  return SumTerms(*cluster_, terms);
}

absl::StatusOr<PointSum> Kernel::Sum(const Dataset& dataset, const Point& point,
                                     const SumOptions& options) const {
  GW_ASSIGN_OR_RETURN(Sums sums,
                      SumTerms(compiled_->cluster(), {{*this, dataset, {point}, options}}));
  return std::move(sums[0][0]);
}

}  // namespace gradwire

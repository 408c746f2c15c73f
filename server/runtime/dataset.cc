#include "server/runtime/dataset.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gradwire/ir/text.h"
#include "gradwire/status_macros.h"

namespace gradwire::runtime {
namespace {

using backends::Plane;
using backends::SharedPlane;

absl::Status MissingColumn(const std::string& name, const Dataset& dataset) {
  constexpr size_t kMostListed = 8;
  std::string present;
  size_t listed = 0;
  for (const auto& [other, column] : dataset.columns) {
    if (listed++ == kMostListed) {
      absl::StrAppend(&present, " and ", dataset.columns.size() - kMostListed, " more");
      break;
    }
    absl::StrAppend(&present, present.empty() ? "" : ", ", ir::Quoted(other));
  }
  return absl::InvalidArgumentError(absl::StrCat("the kernel reads column ", ir::Quoted(name),
                                                 ", which is missing: the events have ",
                                                 present.empty() ? "no columns" : present));
}

absl::StatusOr<SharedPlane> SuppliedPlane(const ir::Input& input, const SuppliedInputs& supplied) {
  const bool is_weight = input.name == ir::kWeightInput;
  const ir::Kind kind = is_weight ? ir::Kind::Real() : ir::Kind::Int();
  if (input.kind == kind) return is_weight ? supplied.weights : supplied.rows;
  return absl::InvalidArgumentError(
      absl::StrCat("the server supplies ", ir::Quoted(input.name), " as ", ir::ToString(kind),
                   ", but the kernel reads it as ", ir::ToString(input.kind)));
}

}  // namespace

absl::StatusOr<std::vector<SharedPlane>> Column::As(ir::Kind kind, const Dataset& owner,
                                                    uint64_t first_row) const {
  if (kind == schema_.kind) return planes_;
  const bool to_real = kind.is_real() && schema_.kind.is_int();
  const bool to_complex = kind.is_complex() && schema_.kind.is_real();
  if (!to_real && !to_complex) {
    return absl::InvalidArgumentError(
        absl::StrCat("column ", ir::Quoted(schema_.name), " is ", ir::ToString(schema_.kind),
                     ", but the kernel reads it as ", ir::ToString(kind)));
  }
  GW_ASSIGN_OR_RETURN(const SharedPlane widened, Widened(owner, first_row));
  return to_real ? std::vector{widened} : std::vector{planes_[0], widened};
}

absl::StatusOr<SharedPlane> Column::Widened(const Dataset& owner, uint64_t first_row) const {
  const std::lock_guard lock(widened_mutex_);
  if (widened_) return widened_;
  const Plane& source = *planes_[0];
  const auto reservation = std::make_shared<Reservation>(budget_);
  GW_RETURN_IF_ERROR(reservation->Resize(source.size(), 1));
  std::vector<Plane> planes;
  Plane& plane = planes.emplace_back(source.size());
  if (schema_.kind.is_real()) {
    std::fill_n(plane.data(), plane.size(), 0.0);
  } else {
    for (int64_t row = 0; row < source.size(); ++row) {
      const auto bits = std::bit_cast<uint64_t>(source.data()[row]);
      const bool negative = schema_.encoding != ir::Encoding::kUint64 && bits >> 63 != 0;
      const uint64_t magnitude = negative ? -bits : bits;
      const int digits = 64 - std::countl_zero(magnitude) - std::countr_zero(magnitude);
      if (digits > 53) {
        return absl::InvalidArgumentError(
            absl::StrCat("the kernel reads int column ", ir::Quoted(schema_.name), " as real, but ",
                         owner.NameRow(row, first_row), " holds ", negative ? "-" : "", magnitude,
                         ", which no float64 equals"));
      }
      plane.data()[row] = (negative ? -1.0 : 1.0) * static_cast<double>(magnitude);
    }
  }
  widened_ = SharePlanes(std::move(planes), reservation)[0];
  return widened_;
}

std::string NameRow(uint64_t row, const std::string& dataset_id) {
  return absl::StrCat("row ", row, dataset_id.empty() ? "" : " of dataset ",
                      dataset_id.substr(0, 12));
}

std::vector<SharedPlane> SharePlanes(std::vector<Plane> planes,
                                     std::shared_ptr<const Reservation> reservation) {
  struct Owner {
    std::shared_ptr<const Reservation> reservation;
    std::vector<Plane> planes;
  };
  const auto owner =
      std::make_shared<const Owner>(Owner{std::move(reservation), std::move(planes)});
  std::vector<SharedPlane> shared;
  shared.reserve(owner->planes.size());
  for (const Plane& plane : owner->planes) shared.emplace_back(owner, &plane);
  return shared;
}

absl::StatusOr<backends::Events> Bind(const ir::Kernel& kernel, const Dataset& dataset,
                                      uint64_t first_row, const SuppliedInputs& supplied) {
  backends::Events events{.count = dataset.row_count,
                          .weights = dataset.weights,
                          .has_zero_weight = dataset.has_zero_weight};
  for (const ir::Input& input : kernel.inputs()) {
    if (ir::IsSupplied(input.name)) {
      GW_ASSIGN_OR_RETURN(events.planes.emplace_back(), SuppliedPlane(input, supplied));
      continue;
    }
    const auto found = dataset.columns.find(input.name);
    if (found == dataset.columns.end()) return MissingColumn(input.name, dataset);
    GW_ASSIGN_OR_RETURN(const auto planes, found->second->As(input.kind, dataset, first_row));
    events.planes.insert(events.planes.end(), planes.begin(), planes.end());
  }
  return events;
}

}  // namespace gradwire::runtime

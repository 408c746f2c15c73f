#include "gradwire/ir/ids.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace gradwire::ir {
namespace {

template <typename Enum>
uint64_t Number(Enum value) {
  return static_cast<uint64_t>(value);
}

void AddKind(Sha256& hash, Kind kind) {
  hash.Word(Number(kind.base)).Word(kind.rows).Word(kind.columns);
}

void AddReals(Sha256& hash, std::span<const double> values) {
  hash.Word(values.size()).Bytes(values.data(), values.size_bytes());
}

void AddIds(Sha256& hash, const std::vector<ValueId>& ids) {
  hash.Word(ids.size());
  for (const ValueId id : ids) hash.Word(id);
}

// The operation settles which attribute follows, so none needs a tag.
struct AddAttribute {
  Sha256& hash;

  void operator()(std::monostate) const {}
  void operator()(Index index) const { hash.Word(index.value); }
  void operator()(Exponent exponent) const { hash.Word(int64_t{exponent.value}); }
  void operator()(double value) const { hash.Real(value); }
  void operator()(std::complex<double> z) const { hash.Real(z.real()).Real(z.imag()); }
  void operator()(int64_t value) const { hash.Word(value); }
  void operator()(bool value) const { hash.Word(value ? 1 : 0); }
  void operator()(Shape shape) const { hash.Word(shape.rows).Word(shape.columns); }
  void operator()(Cell cell) const { hash.Word(cell.row).Word(cell.column); }
  void operator()(const Table& table) const { AddReals(hash, table); }
};

std::string DerivedId(const char* step, const std::string& source_id, const std::string& kernel_id,
                      std::span<const double> free_values, std::span<const double> fixed_values) {
  Sha256 hash;
  hash.Text(step).Text(source_id).Text(kernel_id);
  AddReals(hash, free_values);
  AddReals(hash, fixed_values);
  return hash.Hex();
}

std::string HashKernel(const Kernel& kernel, bool with_names) {
  const std::string blank;
  const auto name = [&](const auto& named) -> const std::string& {
    return with_names ? named.name : blank;
  };
  Sha256 hash;
  hash.Text("gradwire.kernel.v1").Word(kernel.inputs().size());
  for (const Input& input : kernel.inputs()) AddKind(hash.Text(name(input)), input.kind);
  hash.Word(kernel.parameters().size());
  for (const Parameter& parameter : kernel.parameters()) {
    hash.Text(name(parameter)).Word(parameter.fixed ? 1 : 0);
  }
  hash.Word(kernel.values().size());
  for (const Value& value : kernel.values()) {
    AddIds(hash.Word(Number(value.op)), value.operands);
    std::visit(AddAttribute{hash}, value.attribute);
  }
  hash.Word(Number(kernel.form())).Word(kernel.outputs().size());
  for (const Output& output : kernel.outputs()) hash.Text(name(output)).Word(output.value);
  if (kernel.form() == Form::kGradient) {
    AddIds(hash.Word(Number(kernel.component())), kernel.given_derivatives());
  }
  return hash.Hex();
}

}  // namespace

std::string KernelId(const Kernel& kernel) { return HashKernel(kernel, /*with_names=*/true); }
std::string NamelessId(const Kernel& kernel) { return HashKernel(kernel, /*with_names=*/false); }

DatasetHasher::DatasetHasher(std::vector<ColumnSchema> columns, bool weighted)
    : columns_(std::move(columns)), hashes_(columns_.size()), weighted_(weighted) {}

void DatasetHasher::AddColumn(size_t column, const void* data, size_t size) {
  hashes_[column].Bytes(data, size);
}

void DatasetHasher::AddWeights(const void* data, size_t size) { weights_.Bytes(data, size); }

std::string DatasetHasher::Id(uint64_t row_count) const {
  std::vector<size_t> order(columns_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, [&](size_t a, size_t b) { return columns_[a].name < columns_[b].name; });

  Sha256 hash;
  hash.Text("gradwire.dataset.v1").Word(row_count).Word(columns_.size());
  for (const size_t k : order) {
    AddKind(hash.Text(columns_[k].name), columns_[k].kind);
    hash.Word(Number(columns_[k].encoding)).Text(hashes_[k].Hex());
  }
  return hash.Text(weighted_ ? weights_.Hex() : "").Hex();
}

std::string SourceName(const std::string& id, uint64_t first_row) {
  return first_row == 0 ? id : id + "@" + std::to_string(first_row);
}

std::string AddColumnsId(const std::string& source_id, const std::string& kernel_id,
                         std::span<const double> free_values,
                         std::span<const double> fixed_values) {
  return DerivedId("gradwire.add_columns.v1", source_id, kernel_id, free_values, fixed_values);
}

std::string SelectId(const std::string& source_id, const std::string& kernel_id,
                     std::span<const double> free_values, std::span<const double> fixed_values) {
  return DerivedId("gradwire.select.v1", source_id, kernel_id, free_values, fixed_values);
}

std::string ReweightId(const std::string& source_id, const std::string& kernel_id,
                       std::span<const double> free_values, std::span<const double> fixed_values) {
  return DerivedId("gradwire.reweight.v1", source_id, kernel_id, free_values, fixed_values);
}

}  // namespace gradwire::ir

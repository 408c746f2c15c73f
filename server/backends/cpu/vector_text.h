// Writes operations on vectors of events as LLVM IR.

#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/compiler/graph.h"

namespace gradwire::backends::cpu {

struct Widths {
  int lanes;       // The events in one vector.
  int call_lanes;  // Those that a maths function takes at once. It divides `lanes`.
};

// The methods that compute return the name of the value that they made.
class VectorText {
 public:
  explicit VectorText(Widths widths);

  // Of all that Compute may call.
  std::string Declarations() const;

  // Appends "name = " and `instruction`, in which $R, $I and $B are the vectors of reals, ints and
  // bools, and $N is the number of lanes.
  std::string Emit(const std::string& instruction);
  void EmitStatement(const std::string& instruction);
  // The text so far, which starts anew.
  std::string Take();

  std::string Constant(compiler::Type type, uint64_t word) const;
  std::string Offset(const std::string& base, const std::string& words);
  std::string Load(compiler::Type type, const std::string& address);
  // Loads one word into all lanes.
  std::string Broadcast(compiler::Type type, const std::string& address);
  void Store(compiler::Type type, const std::string& value, const std::string& address);

  // Any operation that folds, a lookup, which reads %tables, or an entry, whose table is an
  // address.
  std::string Compute(const compiler::Node& node, const std::vector<std::string>& operands);

  // Adds each lane of `value` to the bin at its index, in the order of the lanes.
  void Scatter(const std::string& bins, uint64_t size, const std::string& index,
               const std::string& value);

  // The vector of reals that `rare` writes in the lanes where `condition` holds, and `usual` in the
  // others. It branches, so that `rare` runs only if some lane needs it.
  std::string Rarely(const std::string& condition, absl::FunctionRef<std::string()> rare,
                     const std::string& usual);

 private:
  std::string Expand(const std::string& text) const;
  std::string FromWords(compiler::Type type, const std::string& words);
  std::string Shuffle(int width, const std::string& a, const std::string& b, int first, int count);
  std::string Call(const compiler::Node& call, const std::vector<std::string>& operands);
  std::string CallLibrary(const std::string& name, const std::vector<std::string>& operands);
  std::string Shift(const char* instruction, const std::string& a, const std::string& count);
  std::string ToInt(const std::string& x);
  // Which lanes are below `size`, and an index that is safe in all.
  std::pair<std::string, std::string> Confine(const std::string& index, uint64_t size);
  std::string Lookup(const std::string& table, uint64_t size, const std::string& index);
  template <typename Function>
  std::string EachLane(Function function);
  std::string Lane(const char* type, const std::string& vector, int lane);

  const Widths widths_;
  std::string text_;
  uint64_t next_name_ = 0;
};

}  // namespace gradwire::backends::cpu

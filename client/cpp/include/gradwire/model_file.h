// Reads the models that Python's `model.save` writes. docs/internals/ir.md describes the file.

#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "gradwire/expression.h"

namespace gradwire {

// Reads the binary or the JSON form, whatever the file's name, and checks all of it. Parameters
// keep their order and settings. Tags are checked and then left out, so every component is there.
// A likelihood of just this expression keeps to the ranges of any observables.
absl::StatusOr<Expr> LoadExpression(const std::filesystem::path& path);

}  // namespace gradwire

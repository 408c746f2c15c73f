// Cuts a sum's roots into the pieces that separate, and a rest.

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "server/compiler/linear_forms.h"

namespace gradwire::compiler {

// scale * left * right, or with no `right`, scale * left. All their terms separate.
struct Piece {
  size_t root;
  SeparatedProduct scale;
  Terms left, right;
};

struct Pieces {
  std::vector<Piece> pieces;
  std::vector<NodeId> rest;   // By root: all that the pieces leave out.
  std::vector<NodeId> stuck;  // The values at which the cutting stopped.
};

// `forms` must be guarded. Returns nothing if there would be too many pieces.
std::optional<Pieces> CutIntoPieces(Simplifier& graph, LinearForms& forms,
                                    std::span<const NodeId> roots);

}  // namespace gradwire::compiler

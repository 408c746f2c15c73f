// Takes out of a sum's event loop all that is linear or quadratic in linear forms.
//
// With L = sum a[i] b[i](event) and M = sum c[j] b[j](event), the sum over events of w e L M is
// a' G c, where G[i][j] is the sum of w e b[i] b[j]. That matrix is made once a dataset.
//
// Its entries are rounded, so the result is wrong by about 1e-16 of
// (sum |a[i]| sqrt(D[i])) (sum |c[j]| sqrt(D[j])), with D[i] the sum of |w e| b[i]^2. That is the
// magnitude, and a result far smaller than it has lost digits.

#pragma once

#include <span>
#include <vector>

#include "server/compiler/products.h"
#include "server/compiler/simplifier.h"

namespace gradwire::compiler {

struct Factorised {
  // The weighted sum of each root is its `lifted` value, plus the weighted sum of its `rest`.
  std::vector<NodeId> lifted, rest;
  NodeId magnitude;

  std::vector<Block> blocks;    // Empty if nothing was taken out.
  std::vector<NodeId> columns;  // What the blocks index. They read no free parameter.
  size_t centre_count = 0;      // As centres.h says.
  // The values in `rest` that are neither linear nor a product of linear forms.
  std::vector<NodeId> stuck;
};

// The lifted values are to be trusted as linear_forms.h says.
Factorised Factorise(Simplifier& graph, std::span<const NodeId> roots, uint32_t fixed_count);
Factorised Unfactorised(Simplifier& graph, std::span<const NodeId> roots);

}  // namespace gradwire::compiler

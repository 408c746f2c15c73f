// Sums over shards that this server holds.

#pragma once

#include "server/fit/sums.h"

namespace gradwire::fit {

class LocalSums final : public Sums {
 public:
  using Sums::Sums;

  absl::Status Survey(std::span<WantedSurvey* const> surveys) override;

 private:
  absl::Status AddShards(std::span<Sum* const> sums) override;
};

}  // namespace gradwire::fit

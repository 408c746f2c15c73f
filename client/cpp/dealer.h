// Decides which server runs which fits: see docs/operations/replicas.md.
//
// A fit is a pure function of its request, so where it runs changes no bit. Fits of whole datasets
// are shared out evenly, each where the least must be copied. A fit whose shards cannot be brought
// together is relayed.

#pragma once

#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "client/cpp/description.h"

namespace gradwire::internal {

// Some fits of one likelihood.
struct Hand {
  size_t study;  // The dealer only passes it on.
  const Description* description;
  Holdings holdings;          // One for each shard.
  std::vector<size_t> tasks;  // At least one.
};

// What one server is to run, call after call.
struct Lane {
  const Connection* server;
  bool relayed = false;
  std::vector<Hand> hands;
};

// It holds its copies of datasets for as long as it lives. One thread at a time may use it.
class Dealer {
 public:
  // `hands` name the shards where they were settled under `roster`, which must outlive the lanes.
  // A copy is not sent here, but when its server says that it lacks it.
  std::vector<Lane> Deal(const Roster& roster, const std::vector<Hand>& hands);

 private:
  using Users = std::map<std::string, size_t>;  // How many hands read each shard.

  void DropCopiesThatFoundNoRoom();
  bool Has(const Connection& server, const Holding& holding) const;
  // The lanes that have the hand's shards or may be sent them, each with the rows to send, fewest
  // first.
  std::vector<std::pair<double, size_t>> Choices(const Hand& hand, const std::vector<Lane>& lanes,
                                                 const Users& users) const;
  Hand PartOf(const Hand& hand, std::span<const size_t> tasks,
              const std::shared_ptr<const Connection>& server);

  std::map<std::pair<std::string, const Connection*>, std::shared_ptr<const Holding>> copies_;
  std::set<std::string> full_;  // The addresses that had no room for a copy.
};

}  // namespace gradwire::internal

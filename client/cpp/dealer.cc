#include "client/cpp/dealer.h"

#include <algorithm>

namespace gradwire::internal {
namespace {

// A server runs up to this many even shares of the fits whose events it has, since a copy costs
// more than a small excess.
constexpr double kMostShares = 1.25;

}  // namespace

void Dealer::DropCopiesThatFoundNoRoom() {
  std::erase_if(copies_, [&](const auto& entry) {
    const Holding& copy = *entry.second;
    if (copy.out_of_room()) full_.insert(copy.replica().address());
    return copy.out_of_room();
  });
}

bool Dealer::Has(const Connection& server, const Holding& holding) const {
  return &holding.replica() == &server || copies_.contains({holding.id(), &server});
}

std::vector<std::pair<double, size_t>> Dealer::Choices(const Hand& hand,
                                                       const std::vector<Lane>& lanes,
                                                       const Users& users) const {
  const std::vector<const Shard*>& shards = hand.description->shards;
  const bool whole = shards.size() == hand.description->datasets.size();
  std::vector<std::pair<double, size_t>> choices;
  for (size_t lane = 0; lane < lanes.size(); ++lane) {
    const Connection& server = *lanes[lane].server;
    double rows = 0;
    for (size_t k = 0; k < shards.size(); ++k) {
      if (Has(server, *hand.holdings[k])) continue;
      // A simulation that many likelihoods share counts little for each.
      rows += (shards[k]->info().row_count() + 1.0) / users.at(hand.holdings[k]->id());
    }
    if (rows == 0 || (whole && !full_.contains(server.address()))) choices.emplace_back(rows, lane);
  }
  std::ranges::sort(choices);
  return choices;
}

Hand Dealer::PartOf(const Hand& hand, std::span<const size_t> tasks,
                    const std::shared_ptr<const Connection>& server) {
  Hand part{hand.study, hand.description, hand.holdings, {tasks.begin(), tasks.end()}};
  for (size_t k = 0; k < part.holdings.size(); ++k) {
    if (&part.holdings[k]->replica() == server.get()) continue;
    std::shared_ptr<const Holding>& copy = copies_[{part.holdings[k]->id(), server.get()}];
    if (copy == nullptr) {
      copy = std::make_shared<Holding>(server, hand.description->shards[k]->recipe());
    }
    part.holdings[k] = copy;
  }
  return part;
}

std::vector<Lane> Dealer::Deal(const Roster& roster, const std::vector<Hand>& hands) {
  DropCopiesThatFoundNoRoom();
  const std::vector<std::shared_ptr<const Connection>> live = roster.Live();
  std::vector<Lane> lanes;
  lanes.reserve(live.size() + 1);
  for (const auto& server : live) lanes.push_back({server.get()});
  Users users;
  size_t total = 0;
  for (const Hand& hand : hands) {
    total += hand.tasks.size();
    for (const auto& holding : hand.holdings) ++users[holding->id()];
  }

  const size_t share = (total + live.size() - 1) / live.size();
  std::vector<size_t> loads(live.size());
  std::vector<Hand> scattered;
  for (const Hand& hand : hands) {
    const auto choices = Choices(hand, lanes, users);
    if (choices.empty()) scattered.push_back(hand);
    std::span<const size_t> tasks = hand.tasks;
    const auto give = [&](size_t lane, size_t most) {
      const size_t count = std::min(tasks.size(), most - std::min(most, loads[lane]));
      if (count == 0) return;
      lanes[lane].hands.push_back(PartOf(hand, tasks.first(count), live[lane]));
      loads[lane] += count;
      tasks = tasks.subspan(count);
    };
    for (const auto& [rows, lane] : choices) {
      give(lane, rows == 0 ? static_cast<size_t>(kMostShares * share) : share);
    }
    if (!choices.empty()) give(choices.front().second, total);  // No other server can take these.
  }
  std::erase_if(lanes, [](const Lane& lane) { return lane.hands.empty(); });
  if (!scattered.empty()) {
    const Connection* leader = &scattered.front().holdings.front()->replica();
    lanes.push_back({leader, /*relayed=*/true, std::move(scattered)});
  }
  return lanes;
}

}  // namespace gradwire::internal

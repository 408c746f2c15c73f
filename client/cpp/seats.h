// Which replicas there are, and the watch that is kept on them: see docs/operations/replicas.md.

#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/cpp/connection.h"
#include "client/cpp/names.h"
#include "client/cpp/together.h"

namespace gradwire::internal {

// An address as the user gave it.
struct Entry {
  std::string address;
  Credentials credentials;
  std::vector<std::string> found;  // What it stood for at the last lookup that succeeded.
};

// The seats at one moment.
struct Roster {
  std::vector<std::shared_ptr<const Connection>> Live() const;
  bool IsLive(const Connection& replica) const;

  uint64_t epoch = 0;  // Grows whenever a replica comes or goes.
  std::vector<std::shared_ptr<const Connection>> replicas;
  std::vector<bool> up;
};

// Safe to share between threads.
class Seats {
 public:
  // One seat, which is always up and has no watch.
  explicit Seats(std::shared_ptr<const Connection> server);
  // A seat for each address found. All are down until they are greeted or watched.
  Seats(std::vector<Entry> entries, ConnectOptions options, Resolver resolver);
  ~Seats();

  Roster roster() const;
  uint64_t epoch() const { return *epoch_; }

  void LookUpAgain();

  // Names are looked up only while one of these lives and shortly after. So are replicas watched,
  // unless they are owed a release.
  class Work {
   public:
    explicit Work(const Seats& seats) : seats_(seats) { ++seats_.at_work_; }
    Work(const Work&) = delete;
    Work& operator=(const Work&) = delete;
    ~Work();

   private:
    const Seats& seats_;
  };

 private:
  struct Seat {
    ~Seat();

    std::shared_ptr<const Connection> replica;
    std::atomic<bool> listed = true;  // Whether an entry still stands for its address.
    // A thread each, so that a frozen replica delays no news of the others.
    std::unique_ptr<Routine> watch;
  };

  bool AtWork() const;
  void Reseat();
  std::unique_ptr<Seat> NewSeat(const std::string& address, const Entry& entry) const;

  const ConnectOptions options_;
  const Resolver resolver_;
  const std::shared_ptr<Epoch> epoch_ = std::make_shared<Epoch>(1);
  mutable std::atomic<int> at_work_ = 0;
  mutable std::atomic<Clock::time_point> watch_until_ = Clock::time_point::min();
  std::mutex lookup_mutex_;
  std::vector<Entry> entries_;  // Guarded by `lookup_mutex_`.
  mutable std::mutex mutex_;
  std::vector<std::unique_ptr<Seat>> seats_;  // Guarded by `mutex_`.
  std::unique_ptr<Routine> lookups_;
};

}  // namespace gradwire::internal

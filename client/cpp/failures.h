// What a failed call says, and what it means.

#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "client/cpp/credentials.h"
#include "gradwire/v1/error.pb.h"

namespace gradwire::internal {

// A call's failure, with the encoded ErrorDetail that came with it, if any.
absl::Status Failure(absl::StatusCode code, const std::string& message, absl::string_view detail);

// Empty if the status has none.
v1::ErrorDetail DetailOf(const absl::Status& status);

// Whether the call failed only because the server went away.
bool WasInterrupted(const absl::Status& status);

// Whether a server refused for good what was asked, so that it may still answer other requests.
bool WasRefused(const absl::Status& status);

// For a failure to connect that no waiting will cure, the error to give. Otherwise OK.
absl::Status LastingFault(const absl::Status& status, const std::string& address,
                          const Credentials& credentials);

// One hang-up may be a server on its way out. This many in a row are a refusal.
inline constexpr int kMostHangUps = 3;

// Whether something accepted the connection, and then closed it.
bool HungUp(const absl::Status& status);

// For a first call that did not reach a server, with the likely cause.
absl::Status NoAnswer(const absl::Status& status, const std::string& address,
                      const Credentials& credentials);

// For an answer that does not fit its question. No part of such an answer reaches the caller.
absl::Status BadAnswer(const std::string& fault);

// `status` with its code and its payloads, and `context` before its message.
absl::Status WithContext(const std::string& context, const absl::Status& status);

// The same with another message.
absl::Status WithMessage(const std::string& message, const absl::Status& status);

// Whether a failure was that a shard found no room.
enum class Room : char {
  kNotTheCause,
  kNoneHere,      // On one replica, so others are still to be tried.
  kNoneAnywhere,  // For a shard that was lost, whose replica may come back.
  kNotYet,        // For a new shard anywhere, or among the calls of the replica that it belongs on.
};
Room RoomIn(const absl::Status& status);
absl::Status WithRoom(Room room, absl::Status status);

}  // namespace gradwire::internal

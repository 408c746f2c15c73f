#include "client/cpp/failures.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gradwire/ir/proto.h"

namespace gradwire {
namespace internal {
namespace {

constexpr char kDetailPayload[] = "gradwire.v1.ErrorDetail";
constexpr char kRoomPayload[] = "gradwire.client.Room";

void CopyPayloads(const absl::Status& from, absl::Status& to) {
  from.ForEachPayload(
      [&](absl::string_view type, const absl::Cord& payload) { to.SetPayload(type, payload); });
}

// gRPC calls every failure to connect UNAVAILABLE, so only its words tell them apart.
bool Says(const absl::Status& status, std::initializer_list<const char*> phrases) {
  std::string words = absl::AsciiStrToLower(status.message());
  std::ranges::replace(words, '_', ' ');
  return absl::IsUnavailable(status) && std::ranges::any_of(phrases, [&](const char* phrase) {
           return absl::StrContains(words, phrase);
         });
}

}  // namespace

absl::Status Failure(absl::StatusCode code, const std::string& message, absl::string_view detail) {
  v1::ErrorDetail parsed;
  // A server's gRPC resets calls with HTTP/2's ENHANCE_YOUR_CALM while its buffers are full.
  if (absl::StrContains(message, "RST_STREAM with error code 11")) {
    parsed.set_waiting_may_help(true);
    parsed.set_too_many_calls(true);
  } else if (detail.empty() || !parsed.ParseFromString(std::string(detail))) {
    return {code, message};
  }
  const std::string& id = parsed.request_id();
  absl::Status status(code, id.empty() ? message : absl::StrCat(message, " (request ", id, ")"));
  status.SetPayload(kDetailPayload, absl::Cord(parsed.SerializeAsString()));
  if (parsed.diagnostics_size() > 0) {
    CopyPayloads(ir::ToStatus(ir::FromProto(parsed.diagnostics(0))), status);
  }
  return status;
}

v1::ErrorDetail DetailOf(const absl::Status& status) {
  v1::ErrorDetail detail;
  const auto payload = status.GetPayload(kDetailPayload);
  if (payload && !detail.ParseFromString(std::string(*payload))) detail.Clear();
  return detail;
}

// CANCELLED is a server shutting down, or a replica that this client has given up for lost.
bool WasInterrupted(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status) || absl::IsAborted(status);
}

bool WasRefused(const absl::Status& status) {
  return !DetailOf(status).request_id().empty() && !WasInterrupted(status) &&
         !absl::IsDeadlineExceeded(status) && !absl::IsUnauthenticated(status) &&
         !WaitingMayHelp(status) && RoomIn(status) == Room::kNotTheCause;
}

absl::Status LastingFault(const absl::Status& status, const std::string& address,
                          const Credentials& credentials) {
  if (!credentials.tls) return absl::OkStatus();
  const auto fault = [&](const char* cause) {
    return absl::UnauthenticatedError(absl::StrCat("cannot connect to the server at ", address,
                                                   ": ", cause, " (", status.message(), ")"));
  };
  if (Says(status, {"certificate verify failed"})) {
    return fault(
        "its certificate has expired, or is not from an authority that this client trusts; give "
        "that authority's certificate as tls_ca (GRADWIRE_TLS_CA)");
  }
  if (Says(status, {"hostname verification", "not in peer certificate"})) {
    return fault("its certificate is for another host name");
  }
  if (Says(status, {"wrong version number"}))
    return fault("it does not use TLS, but this client does");
  return absl::OkStatus();
}

bool HungUp(const absl::Status& status) {
  return Says(status, {"socket closed", "reset by peer", "broken pipe", "end of tcp stream",
                       "alert", "handshake"});
}

absl::Status NoAnswer(const absl::Status& status, const std::string& address,
                      const Credentials& credentials) {
  const char* advice = "";
  if (HungUp(status) && !credentials.tls) {
    advice = "it hung up, as one that needs TLS does; see tls and tls_ca (GRADWIRE_TLS): ";
  } else if (HungUp(status) && credentials.tls && credentials.tls->cert.empty()) {
    advice =
        "it hung up, as one does that has no TLS, or that needs a client certificate; see tls_cert "
        "and tls_key (GRADWIRE_TLS_CERT, GRADWIRE_TLS_KEY): ";
  } else if (HungUp(status)) {
    advice = "it hung up, as one does that has no TLS, or distrusts our certificate: ";
  }
  return absl::UnavailableError(
      absl::StrCat("no gradwire server answers at ", address, ": ", advice, status.message()));
}

absl::Status BadAnswer(const std::string& fault) {
  return absl::InternalError("the server's answer is malformed: " + fault);
}

absl::Status WithContext(const std::string& context, const absl::Status& status) {
  if (status.ok()) return status;
  return WithMessage(absl::StrCat(context, ": ", status.message()), status);
}

absl::Status WithMessage(const std::string& message, const absl::Status& status) {
  absl::Status result(status.code(), message);
  CopyPayloads(status, result);
  return result;
}

Room RoomIn(const absl::Status& status) {
  const auto payload = status.GetPayload(kRoomPayload);
  if (!payload) return Room::kNotTheCause;
  return static_cast<Room>((*payload)[0]);
}

absl::Status WithRoom(Room room, absl::Status status) {
  if (room == Room::kNotTheCause) {
    status.ErasePayload(kRoomPayload);
  } else {
    status.SetPayload(kRoomPayload, absl::Cord(std::string(1, static_cast<char>(room))));
  }
  return status;
}

}  // namespace internal

bool WaitingMayHelp(const absl::Status& status) {
  return absl::IsResourceExhausted(status) && internal::DetailOf(status).waiting_may_help();
}

std::string RequestIdOf(const absl::Status& status) {
  return internal::DetailOf(status).request_id();
}

}  // namespace gradwire

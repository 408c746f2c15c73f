#include "server/service/peer_user.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <fstream>
#include <optional>

#include "absl/strings/str_replace.h"
#include "server/runtime/file.h"
#include "server/service/listen_address.h"

namespace gradwire::service {
namespace {

struct Question {
  nlmsghdr header;
  inet_diag_req_v2 socket;
};

// It is followed by attributes, which are cut off.
struct Answer {
  nlmsghdr header;
  inet_diag_msg socket;
};

// The id that Linux gives to every user who is not mapped into this process's user namespace.
uid_t OverflowUser() {
  static const uid_t kUser = [] {
    uid_t user = 65534;  // Linux's default.
    std::ifstream("/proc/sys/kernel/overflowuid") >> user;
    return user;
  }();
  return kUser;
}

}  // namespace

absl::StatusOr<uid_t> UserOfPeer(const std::string& peer, const std::string& address) {
  const bool is_six = peer.starts_with("ipv6:");
  const std::optional<HostAndPort> from = SplitAddress(
      absl::StrReplaceAll(peer.substr(peer.find(':') + 1), {{"%5B", "["}, {"%5D", "]"}}));
  std::optional<HostAndPort> to = SplitAddress(address);
  if (!from || !to) return absl::InvalidArgumentError("it is not a TCP connection");
  if (to->host == "localhost") to->host = is_six ? "::1" : "127.0.0.1";

  Question question{{sizeof(Question), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST}};
  question.socket.sdiag_family = is_six ? AF_INET6 : AF_INET;
  question.socket.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = question.socket.id;
  id.idiag_sport = htons(from->port);
  id.idiag_dport = htons(to->port);
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  if (inet_pton(question.socket.sdiag_family, from->host.c_str(), id.idiag_src) != 1 ||
      inet_pton(question.socket.sdiag_family, to->host.c_str(), id.idiag_dst) != 1) {
    return absl::InvalidArgumentError("it is not a loopback connection");
  }

  const runtime::File kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  Answer answer{};
  if (!kernel.is_open() || send(kernel.descriptor(), &question, sizeof(question), 0) < 0 ||
      recv(kernel.descriptor(), &answer, sizeof(answer), MSG_DONTWAIT) < 0) {
    return runtime::LastSystemError("asking Linux");
  }
  // A socket that is closing has no owner, and one that listens on the peer's port is another's.
  if (answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY ||
      answer.socket.idiag_state != TCP_ESTABLISHED) {
    return absl::NotFoundError("Linux reports no such connection");
  }
  if (answer.socket.idiag_uid == OverflowUser()) {
    return absl::NotFoundError("Linux reports nobody, which may stand for any user");
  }
  return answer.socket.idiag_uid;
}

}  // namespace gradwire::service

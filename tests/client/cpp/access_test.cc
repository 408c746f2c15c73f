// TLS, mutual TLS and tokens, by option and by environment.

#include <cstdlib>
#include <fstream>
#include <thread>

#include "absl/strings/str_cat.h"
#include "client/cpp/credentials.h"
#include "client/cpp/resources.h"
#include "tests/client/cpp/with_server.h"

namespace gradwire {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;
using testing::Not;
constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
constexpr auto kUnauthenticated = absl::StatusCode::kUnauthenticated;
constexpr auto kUnavailable = absl::StatusCode::kUnavailable;

constexpr char kAlice[] = "a11ce-0123456789abcdef0123456789";
constexpr char kBob[] = "b0b00-0123456789abcdef0123456789";
constexpr char kSecret[] = "5ecre7-0123456789abcdef012345678";

class Access : public testing::Test {
 protected:
  Access() { ClearVariables(); }
  ~Access() override { ClearVariables(); }

  static void ClearVariables() {
    for (const char* name :
         {"TOKEN", "TOKEN_FILE", "TLS", "TLS_CA", "TLS_CERT", "TLS_KEY", "ALLOW_PLAINTEXT_TOKEN"}) {
      unsetenv(absl::StrCat("GRADWIRE_", name).c_str());
    }
  }

  static void Set(const char* variable, const std::string& value) {
    setenv(variable, value.c_str(), 1);
  }

  std::string Write(const std::string& name, const std::string& text) const {
    std::string path = folder_.path() + "/" + name;
    std::ofstream(path) << text;
    return path;
  }

  // Each is its own authority.
  struct Identity {
    std::string cert, key;
  };
  Identity Certify(const std::string& name, const std::string& host = "IP:127.0.0.1") const {
    Identity made{folder_.path() + "/" + name + ".pem", folder_.path() + "/" + name + ".key"};
    EXPECT_EQ(RunCommand({"openssl",   "req",         "-x509",    "-config",
                          "/dev/null", "-days",       "2",        "-nodes",
                          "-newkey",   "ec",          "-pkeyopt", "ec_paramgen_curve:P-256",
                          "-subj",     "/CN=" + name, "-addext",  "subjectAltName=" + host,
                          "-out",      made.cert,     "-keyout",  made.key})
                  .exit_code,
              0);
    return made;
  }

  static std::vector<std::string> TlsFlags(const Identity& server, const std::string& more) {
    return {"--listen=127.0.0.1:0", "--tls_cert=" + server.cert, "--tls_key=" + server.key, more};
  }

  // An hour's patience, so that a client that waits for a lasting fault fails the test.
  static absl::StatusOr<Client> Connect(const ServerProcess& server, ConnectOptions options = {}) {
    options.connect_wait = options.restart_wait = 1h;
    const Deadline deadline(1min);
    return Client::Connect(server.address(), options);
  }

  static std::string TenantAfterEveryCall(const absl::StatusOr<Client>& client) {
    const Kernel kernel = client.value().Compile(ScalarModel(Column("x")).value()).value();
    const Columns columns = {{"x", Counting(3)}};
    EXPECT_EQ(kernel.Sum(client->Upload(columns).value(), {}).value().value, 3);
    EXPECT_EQ(kernel.Evaluate(columns, {}).value().values, Counting(3));
    EXPECT_EQ(client->Status().value().memory.dataset_count, 0);
    return client->Status().value().tenant;
  }

  const TemporaryFolder folder_;
  const std::string tokens_ =
      "--tokens=" + Write("tokens", absl::StrCat("alice ", kAlice, "\nbob ", kBob, "\n"));
};

TEST_F(Access, ATokenOverTlsNamesTheTenant) {
  const Identity identity = Certify("server");
  const ServerProcess server(TlsFlags(identity, tokens_));
  const std::string file = Write("token", absl::StrCat(kBob, "\n"));
  EXPECT_EQ(TenantAfterEveryCall(Connect(server, {.token_file = file, .tls_ca = identity.cert})),
            "bob");
  Set("GRADWIRE_TLS_CA", identity.cert);
  Set("GRADWIRE_TOKEN", kAlice);
  EXPECT_EQ(TenantAfterEveryCall(Connect(server)), "alice");
  EXPECT_EQ(TenantAfterEveryCall(Connect(server, {.token = kBob})), "bob");
  Set("GRADWIRE_TOKEN", "");
  Set("GRADWIRE_TOKEN_FILE", file);
  EXPECT_EQ(TenantAfterEveryCall(Connect(server)), "bob");

  const auto wrong = Connect(server, {.token = kSecret});
  EXPECT_THAT(wrong, FailsWith(kUnauthenticated, "refused this client's token"));
  EXPECT_THAT(wrong.status().ToString(), Not(HasSubstr(kSecret)));
  EXPECT_THAT(Connect(server, {.token = ""}), FailsWith(kUnauthenticated, "has no token"));
}

TEST_F(Access, MutualTlsNamesTheTenant) {
  const Identity identity = Certify("server"), ours = Certify("carol"), other = Certify("dan");
  const ServerProcess server(TlsFlags(identity, "--tls_client_ca=" + ours.cert));
  Set("GRADWIRE_TLS_CA", identity.cert);
  EXPECT_THAT(Connect(server), FailsWith(kUnavailable, "needs a client certificate"));
  EXPECT_EQ(TenantAfterEveryCall(Connect(server, {.tls_cert = ours.cert, .tls_key = ours.key})),
            "carol");
  Set("GRADWIRE_TLS_CERT", ours.cert);
  Set("GRADWIRE_TLS_KEY", ours.key);
  EXPECT_EQ(TenantAfterEveryCall(Connect(server)), "carol");
  EXPECT_THAT(Connect(server, {.tls_cert = other.cert, .tls_key = other.key}),
              FailsWith(kUnavailable, "distrusts our certificate"));
}

TEST_F(Access, AServerThatIsNotTrustedIsNamedWithoutWaiting) {
  const Identity identity = Certify("server", "DNS:elsewhere.invalid");
  const ServerProcess server(TlsFlags(identity, tokens_));
  EXPECT_THAT(Connect(server, {.tls_ca = Certify("stranger").cert}),
              FailsWith(kUnauthenticated, "not from an authority"));
  EXPECT_THAT(Connect(server, {.tls_ca = identity.cert}),
              FailsWith(kUnauthenticated, "for another host name"));
  EXPECT_THAT(Connect(server), FailsWith(kUnavailable, "needs TLS"));
}

TEST_F(Access, TlsToAPlainServerIsNamedWithoutWaiting) {
  const ServerProcess server({"--listen=127.0.0.1:0"});
  Set("GRADWIRE_TLS", "1");
  EXPECT_THAT(Connect(server).status().ToString(),
              testing::ContainsRegex("does not use TLS|has no TLS"));
  EXPECT_TRUE(Connect(server, {.tls = false}).ok());
}

TEST_F(Access, AWithdrawnTokenIsReplacedFromItsFile) {
  const ServerProcess server({tokens_});
  const Client renewing = Connect(server, {.token_file = Write("token", kAlice)}).value();
  const Client fixed = Connect(server, {.token = kAlice}).value();
  Write("token", kSecret);
  Write("tokens", absl::StrCat("alice ", kSecret, "\n"));
  const Deadline deadline(1min);
  while (fixed.Status().ok()) std::this_thread::sleep_for(50ms);
  const auto refused = fixed.Status();
  EXPECT_THAT(refused, FailsWith(kUnauthenticated, "(request " + RequestIdOf(refused.status())));
  EXPECT_NE(RequestIdOf(refused.status()), "");
  EXPECT_EQ(TenantAfterEveryCall(renewing), "alice");
}

TEST_F(Access, AReplicaIsJudgedByItsNameAndNotItsAddress) {
  const Identity identity = Certify("server", "DNS:replicas.invalid");
  const ServerProcess server(TlsFlags(identity, tokens_));
  const auto connect = [&](const std::string& host,
                           const ConnectOptions& options) -> absl::StatusOr<Client> {
    const auto cluster = internal::Cluster::Open(
        {host + server.address().substr(server.address().rfind(':'))}, true, options,
        [](const std::string&) { return std::vector<std::string>{"127.0.0.1"}; });
    if (!cluster.ok()) return cluster.status();
    return internal::Access::ClientOf(*cluster);
  };
  const ConnectOptions secure = {.token = kAlice, .tls_ca = identity.cert};
  EXPECT_EQ(TenantAfterEveryCall(connect("replicas.invalid", secure)), "alice");
  EXPECT_THAT(connect("other.invalid", secure), FailsWith(kUnauthenticated, "another host name"));
  EXPECT_THAT(connect("replicas.invalid", {.token = kAlice}), FailsWith(kInvalid, "unencrypted"));
  const Deadline deadline(1min);
  EXPECT_THAT(connect("replicas.invalid", {.connect_wait = 1h}),
              FailsWith(kUnavailable, "needs TLS"));
}

TEST_F(Access, ConnectingFailsIfAnyReplicaRefusesTheToken) {
  const ServerProcess knows({tokens_});
  const ServerProcess refuses({"--tokens=" + Write("others", absl::StrCat("bob ", kBob, "\n"))});
  const std::vector<std::string> both = {knows.address(), refuses.address()};
  EXPECT_EQ(TenantAfterEveryCall(Client::Connect(both, {.token = kBob})), "bob");
  EXPECT_THAT(Client::Connect(both, {.token = kAlice}),
              FailsWith(kUnauthenticated, refuses.address()));
}

// FindCredentials comes before any channel, and touches no network.
TEST_F(Access, ATokenDoesNotLeaveTheMachineInTheClear) {
  using internal::FindCredentials;
  for (const char* near : {"unix:/tmp/s", "localhost:1", "127.0.0.1:1", "127.9.9.9:1", "[::1]:1"}) {
    EXPECT_TRUE(FindCredentials(near, {.token = kSecret}).ok()) << near;
  }
  for (const char* far : {"localhost.invalid:1", "127.0.0.1.invalid:1", "127.0.0.1.1:1", "[::]:1",
                          "0.0.0.0:1", "127.0.0.1:1,192.0.2.1:1", "unix.invalid:1", "[:1"}) {
    EXPECT_THAT(FindCredentials(far, {.token = kSecret}).status().ToString(),
                HasSubstr("allow_plaintext_token"));
  }
  const std::string far = "server.invalid:50051";
  Set("GRADWIRE_TOKEN", kSecret);
  EXPECT_FALSE(FindCredentials(far, {}).ok());
  EXPECT_TRUE(FindCredentials(far, {.tls = true}).ok());
  EXPECT_TRUE(FindCredentials(far, {.allow_plaintext_token = true}).ok());
  Set("GRADWIRE_ALLOW_PLAINTEXT_TOKEN", "1");
  EXPECT_TRUE(FindCredentials(far, {}).ok());
  EXPECT_FALSE(FindCredentials(far, {.allow_plaintext_token = false}).ok());
}

TEST_F(Access, BadOptionsAreRefusedWithoutShowingTheToken) {
  const std::string words = Write("words", absl::StrCat("alice ", kSecret));
  const std::pair<ConnectOptions, const char*> faults[] = {
      {{.token = absl::StrCat(kSecret, "\n")}, "one word"},
      {{.token_file = kSecret}, "cannot read the token file: No such file"},
      {{.token_file = words}, "words must be one word"},
      {{.token = kSecret, .token_file = words}, "only one of"},
      {{.tls = false, .tls_ca = words}, "tls is false"},
      {{.tls_ca = folder_.path()}, "Is a directory"},
      {{.tls_ca = words}, "holds no certificate"},
      {{.tls_cert = words}, "needs its key"},
      {{.tls_cert = Certify("one").cert, .tls_key = Certify("two").key}, "not a certificate and"}};
  for (const auto& [options, message] : faults) {
    const auto client = Client::Connect(folder_.socket_address(), options);
    EXPECT_THAT(client, FailsWith(kInvalid, message));
    EXPECT_THAT(client.status().ToString(), Not(HasSubstr(kSecret)));
  }
}

}  // namespace
}  // namespace gradwire

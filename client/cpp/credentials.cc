#include "client/cpp/credentials.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"

namespace gradwire::internal {
namespace {

constexpr size_t kTokenBytes = 4096;
constexpr size_t kFileBytes = 4 << 20;  // A system's whole bundle of authorities is far less.

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

absl::StatusOr<std::optional<bool>> Switch(std::optional<bool> given, const char* variable) {
  const std::string text = Variable(variable);
  if (given || text.empty()) return given;
  if (bool value = false; absl::SimpleAtob(text, &value)) return std::optional(value);
  return absl::InvalidArgumentError(absl::StrCat(variable, " must be 1 or 0"));
}

absl::StatusOr<std::string> ReadFile(const std::string& path, const std::string& label) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  std::string content(kFileBytes, '\0');
  if (file != nullptr) content.resize(std::fread(content.data(), 1, content.size(), file.get()));
  if (file == nullptr || std::ferror(file.get()) != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", label, ": ", std::generic_category().message(errno)));
  }
  content.shrink_to_fit();
  return content;
}

// gRPC would abort on other characters.
absl::Status CheckToken(const std::string& token, const std::string& place) {
  if (!token.empty() && token.size() <= kTokenBytes &&
      std::ranges::all_of(token, absl::ascii_isgraph)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(place, " must be one word of 1 to ", kTokenBytes,
                                                 " printable ASCII characters"));
}

absl::Status FindToken(const ConnectOptions& options, Credentials& found) {
  const bool given = options.token || !options.token_file.empty();
  found.token = given ? options.token.value_or("") : Variable("GRADWIRE_TOKEN");
  const std::string file = given ? options.token_file : Variable("GRADWIRE_TOKEN_FILE");
  if (file.empty()) {
    return found.token.empty() ? absl::OkStatus() : CheckToken(found.token, "the token");
  }
  if (options.token || !found.token.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("give only one of ",
                     given ? "token and token_file" : "GRADWIRE_TOKEN and GRADWIRE_TOKEN_FILE"));
  }
  GW_ASSIGN_OR_RETURN(found.token, ReadToken(file));
  std::error_code ignored;
  found.token_file = std::filesystem::absolute(file, ignored);
  return absl::OkStatus();
}

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// Null if there is none.
template <typename T>
Owned<T> Parse(const std::string& pem, T* (*read)(BIO*, T**, pem_password_cb*, void*),
               void (*free)(T*)) {
  const Owned<BIO> input(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free_all);
  char no_password[] = "";  // Or OpenSSL would ask for one on the terminal.
  Owned<T> parsed(read(input.get(), nullptr, nullptr, no_password), free);
  ERR_clear_error();
  return parsed;
}

// gRPC would not say what is wrong with the files.
absl::StatusOr<Tls> ReadTls(const std::string& ca, const std::string& cert,
                            const std::string& key) {
  Tls tls;
  if (!ca.empty()) {
    GW_ASSIGN_OR_RETURN(tls.ca, ReadFile(ca, ca));
    if (Parse(tls.ca, PEM_read_bio_X509, X509_free) == nullptr) {
      return absl::InvalidArgumentError(ca + " holds no certificate in PEM form");
    }
  }
  if (cert.empty()) return tls;
  GW_ASSIGN_OR_RETURN(tls.cert, ReadFile(cert, cert));
  GW_ASSIGN_OR_RETURN(tls.key, ReadFile(key, key));
  const auto certificate = Parse(tls.cert, PEM_read_bio_X509, X509_free);
  const auto secret = Parse(tls.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (certificate && secret && X509_check_private_key(certificate.get(), secret.get()) == 1) {
    return tls;
  }
  ERR_clear_error();
  return absl::InvalidArgumentError(absl::StrCat(
      cert, " and ", key, " are not a certificate and its unencrypted key, in PEM form"));
}

absl::Status FindTls(const ConnectOptions& options, Credentials& found) {
  const bool identity_given = !options.tls_cert.empty() || !options.tls_key.empty();
  const bool files_given = identity_given || !options.tls_ca.empty();
  if (files_given && options.tls == false) {
    return absl::InvalidArgumentError("tls is false, but tls_ca, tls_cert or tls_key is given");
  }
  GW_ASSIGN_OR_RETURN(const auto wanted, Switch(files_given ? true : options.tls, "GRADWIRE_TLS"));
  if (wanted == false) return absl::OkStatus();
  const std::string ca = options.tls_ca.empty() ? Variable("GRADWIRE_TLS_CA") : options.tls_ca;
  const std::string cert = identity_given ? options.tls_cert : Variable("GRADWIRE_TLS_CERT");
  const std::string key = identity_given ? options.tls_key : Variable("GRADWIRE_TLS_KEY");
  if (cert.empty() != key.empty()) {
    return absl::InvalidArgumentError(
        "a certificate needs its key: give both tls_cert and tls_key");
  }
  if (!wanted && ca.empty() && cert.empty()) return absl::OkStatus();
  GW_ASSIGN_OR_RETURN(found.tls, ReadTls(ca, cert, key));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Credentials> FindCredentials(const std::string& address,
                                            const ConnectOptions& options) {
  Credentials found;
  GW_RETURN_IF_ERROR(FindToken(options, found));
  GW_RETURN_IF_ERROR(FindTls(options, found));
  GW_ASSIGN_OR_RETURN(const auto allowed,
                      Switch(options.allow_plaintext_token, "GRADWIRE_ALLOW_PLAINTEXT_TOKEN"));
  if (found.token.empty() || found.tls || StaysOnThisMachine(address) || allowed == true) {
    return found;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the token would travel to ", address,
                   " unencrypted; turn on TLS, or on a network that you trust, set "
                   "allow_plaintext_token (GRADWIRE_ALLOW_PLAINTEXT_TOKEN=1)"));
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  // Without its path, which may be a token that was put in the wrong place.
  GW_ASSIGN_OR_RETURN(std::string token, ReadFile(path, "the token file"));
  absl::StripAsciiWhitespace(&token);
  GW_RETURN_IF_ERROR(CheckToken(token, "the content of " + path));
  return token;
}

bool StaysOnThisMachine(const std::string& address) {
  if (address.starts_with("unix:") || address.starts_with("unix-abstract:")) return true;
  const size_t colon = address.rfind(':');
  if (colon == std::string::npos || address.find('\0') != std::string::npos ||
      address.find_first_not_of("0123456789", colon + 1) != std::string::npos) {
    return false;
  }
  const std::string host = address.substr(0, colon);
  if (in_addr four{}; inet_pton(AF_INET, host.c_str(), &four) == 1) {
    return ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  if (in6_addr six{}; host.starts_with('[') && host.ends_with(']') &&
                      inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &six) == 1) {
    return IN6_IS_ADDR_LOOPBACK(&six);
  }
  return host == "localhost";
}

}  // namespace gradwire::internal

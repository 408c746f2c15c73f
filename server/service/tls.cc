#include "server/service/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <memory>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "gradwire/status_macros.h"
#include "server/service/secret_file.h"

namespace gradwire::service {
namespace {

using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;

std::unique_ptr<BIO, decltype(&BIO_free)> ReaderOf(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

// Or OpenSSL would ask for one at the terminal.
int NoPassphrase(char*, int, int, void*) { return -1; }

// At least one.
absl::StatusOr<std::vector<Certificate>> ParseCertificates(const std::string& subject,
                                                           const std::string& text) {
  const auto reader = ReaderOf(text);
  std::vector<Certificate> certificates;
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, NoPassphrase, nullptr)) {
    certificates.emplace_back(next, X509_free);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return absl::InvalidArgumentError(subject + " holds a damaged certificate");
  }
  if (certificates.empty()) {
    return absl::InvalidArgumentError(subject + " holds no certificate in PEM form");
  }
  return certificates;
}

}  // namespace

absl::StatusOr<Tls> LoadTls(const std::string& certificate_path, const std::string& key_path,
                            const std::string& client_authorities_path) {
  // gRPC would take errors that were left in this thread's queue for its own.
  const absl::Cleanup forget_errors = [] { ERR_clear_error(); };
  const std::string certificate_flag = "--tls_cert=" + certificate_path;
  const std::string key_flag = "--tls_key=" + key_path;

  Tls tls;
  GW_ASSIGN_OR_RETURN(tls.certificate_chain, ReadTrustedFile("--tls_cert", certificate_path));
  GW_ASSIGN_OR_RETURN(const auto chain, ParseCertificates(certificate_flag, tls.certificate_chain));
  if (X509_cmp_current_time(X509_get0_notAfter(chain.front().get())) < 0) {
    return absl::InvalidArgumentError(certificate_flag + " has expired");
  }

  GW_ASSIGN_OR_RETURN(tls.key, ReadSecretFile("--tls_key", key_path));
  const Key key(PEM_read_bio_PrivateKey(ReaderOf(tls.key).get(), nullptr, NoPassphrase, nullptr),
                EVP_PKEY_free);
  if (key == nullptr) {
    return absl::InvalidArgumentError(key_flag +
                                      " holds no private key in PEM form without a passphrase");
  }
  if (X509_check_private_key(chain.front().get(), key.get()) != 1) {
    return absl::InvalidArgumentError(key_flag + " is not the key of the first certificate in " +
                                      certificate_flag);
  }

  if (client_authorities_path.empty()) return tls;
  GW_ASSIGN_OR_RETURN(tls.client_authorities,
                      ReadTrustedFile("--tls_client_ca", client_authorities_path));
  GW_RETURN_IF_ERROR(
      ParseCertificates("--tls_client_ca=" + client_authorities_path, tls.client_authorities)
          .status());
  return tls;
}

}  // namespace gradwire::service

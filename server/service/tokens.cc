#include "server/service/tokens.h"

#include <openssl/sha.h>

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gradwire/status_macros.h"
#include "server/runtime/log.h"
#include "server/service/secret_file.h"

namespace gradwire::service {
namespace {

constexpr size_t kLeastTokenLength = 16, kMostTokenLength = 1024, kMostTenantLength = 64;

absl::Status CheckWords(const std::vector<std::string>& words) {
  if (words.size() != 2) return absl::InvalidArgumentError("write a tenant, a space and a token");
  const std::string &tenant = words[0], &token = words[1];
  const auto fits_a_name = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-' || c == '@';
  };
  if (tenant.size() > kMostTenantLength || !std::ranges::all_of(tenant, fits_a_name)) {
    return absl::InvalidArgumentError(absl::StrCat("a tenant's name is at most ", kMostTenantLength,
                                                   " letters, digits and any of . _ - @"));
  }
  if (token.size() < kLeastTokenLength || token.size() > kMostTokenLength ||
      !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a token is from ", kLeastTokenLength, " to ", kMostTokenLength,
                     " visible ASCII characters; `openssl rand -hex 32` makes one"));
  }
  return absl::OkStatus();
}

Tokens::Hash Fingerprint(const absl::StatusOr<std::string>& text) {
  return Tokens::HashOf(text.ok() ? *text : text.status().ToString());
}

}  // namespace

Tokens::Hash Tokens::HashOf(std::string_view token) {
  static_assert(sizeof(Hash) == SHA256_DIGEST_LENGTH);
  Hash hash{};
  if (SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(),
             reinterpret_cast<unsigned char*>(hash.data())) == nullptr) {
    throw std::bad_alloc();  // Or every token would have the same hash.
  }
  return hash;
}

absl::StatusOr<Tokens::Entries> Tokens::Parse(const std::string& text) {
  Entries entries;
  std::map<Hash, int> lines;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    words.erase(std::ranges::find(words, '#', [](const std::string& word) { return word[0]; }),
                words.end());
    if (words.empty()) continue;
    if (const absl::Status status = CheckWords(words); !status.ok()) {
      return absl::InvalidArgumentError(absl::StrCat("line ", number, ": ", status.message()));
    }
    entries.push_back({HashOf(words[1]), words[0]});
    if (const auto [first, is_new] = lines.emplace(entries.back().hash, number); !is_new) {
      return absl::InvalidArgumentError(
          absl::StrCat("line ", number, ": the token is also on line ", first->second));
    }
  }
  return entries;
}

absl::Status Tokens::Adopt(const absl::StatusOr<std::string>& text) {
  last_seen_ = last_tried_ = Fingerprint(text);
  GW_RETURN_IF_ERROR(text.status());
  absl::StatusOr<Entries> entries = Parse(*text);
  if (!entries.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--tokens=", path_, ": ", entries.status().message()));
  }
  const auto count = static_cast<double>(entries->size());
  {
    const std::lock_guard lock(mutex_);
    entries_ = *std::move(entries);
    ++version_;
  }
  if (count == 0) {
    runtime::Log(runtime::Severity::kWarning, "the token file is empty, so every call is refused");
  } else {
    runtime::Log(runtime::Severity::kInfo, "loaded the tokens", {{"count", count}});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Tokens>> Tokens::Load(const std::string& path) {
  std::unique_ptr<Tokens> tokens(new Tokens(path));
  GW_RETURN_IF_ERROR(tokens->Adopt(ReadSecretFile("--tokens", path)));
  return tokens;
}

void Tokens::Refresh() {
  const absl::StatusOr<std::string> text = ReadSecretFile("--tokens", path_);
  const Hash seen = Fingerprint(text);
  if (seen != std::exchange(last_seen_, seen) || seen == last_tried_) return;
  if (const absl::Status status = Adopt(text); !status.ok()) {
    runtime::Log(runtime::Severity::kWarning,
                 absl::StrCat("keeping the old tokens: ", status.message()));
  }
}

std::optional<std::string> Tokens::TenantOf(const Hash& hash) const {
  const std::lock_guard lock(mutex_);
  size_t found = 0;  // One more than the index. No two entries have the same hash.
  for (size_t k = 0; k < entries_.size(); ++k) {
    uint64_t difference = 0;
    for (size_t word = 0; word < hash.size(); ++word) {
      difference |= hash[word] ^ entries_[k].hash[word];
    }
    found |= (k + 1) * static_cast<size_t>(difference == 0);
  }
  if (found == 0) return std::nullopt;
  return entries_[found - 1].tenant;
}

}  // namespace gradwire::service

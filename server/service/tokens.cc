#include "server/service/tokens.h"

#include <openssl/sha.h>

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "gradwire/status_macros.h"
#include "server/runtime/log.h"
#include "server/service/secret_file.h"

namespace gradwire::service {
namespace {

constexpr size_t kLeastTokenLength = 16, kMostTokenLength = 1024, kMostTenantLength = 64;

bool IsName(const std::string& word) {
  const auto fits_a_name = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '_' || c == '-' || c == '@';
  };
  return word.size() <= kMostTenantLength && std::ranges::all_of(word, fits_a_name);
}

// With no @, so that no e-mail address is one.
bool IsToken(const std::string& word) {
  return word.size() >= kLeastTokenLength && word.size() <= kMostTokenLength &&
         std::ranges::all_of(word, [](char c) { return absl::ascii_isgraph(c) && c != '@'; });
}

// How often a digit, a capital or a small letter follows another of these three. That is about
// every second character of a random token, and seldom in a name.
int Jumble(const std::string& word) {
  const auto sort = [](char c) {
    return absl::ascii_isdigit(c) ? 0 : absl::ascii_isupper(c) ? 1 : 2;
  };
  int changes = 0;
  for (size_t k = 1; k < word.size(); ++k) {
    const bool both = absl::ascii_isalnum(word[k - 1]) && absl::ascii_isalnum(word[k]);
    if (both && sort(word[k - 1]) != sort(word[k])) ++changes;
  }
  return changes;
}

absl::Status CheckWords(const std::vector<std::string>& words) {
  constexpr int kLeastJumble = 4;
  if (words.size() != 2) return absl::InvalidArgumentError("write a tenant, a space and a token");
  const std::string &tenant = words[0], &token = words[1];
  if (!IsName(tenant)) {
    return absl::InvalidArgumentError(absl::StrCat("a tenant's name comes first, and is at most ",
                                                   kMostTenantLength,
                                                   " letters, digits and any of . _ - @"));
  }
  if (!IsToken(token)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a token comes second, and is from ", kLeastTokenLength, " to ", kMostTokenLength,
        " visible ASCII characters other than @; `openssl rand -hex 32` makes one"));
  }
  // Read the wrong way round, a name would let anyone in, and the secret would go to the log.
  if (IsToken(tenant) && IsName(token) &&
      Jumble(token) < std::max(kLeastJumble, Jumble(tenant) + 1)) {
    return absl::InvalidArgumentError(
        "the columns may be swapped; write the tenant first, and then a random token, as "
        "`openssl rand -hex 32` makes");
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

Tokens::Entries Tokens::Parse(const std::string& text, absl::Status& fault) {
  Entries entries;
  std::map<Hash, int> lines;
  std::set<Hash> repeated;
  int number = 0;
  for (const absl::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n')) {
    ++number;
    std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    words.erase(std::ranges::find(words, '#', [](const std::string& word) { return word[0]; }),
                words.end());
    if (words.empty()) continue;
    if (const absl::Status status = CheckWords(words); !status.ok()) {
      fault.Update(
          absl::InvalidArgumentError(absl::StrCat("line ", number, ": ", status.message())));
      continue;
    }
    entries.push_back({HashOf(words[1]), words[0]});
    if (const auto [first, is_new] = lines.emplace(entries.back().hash, number); !is_new) {
      repeated.insert(first->first);
      fault.Update(absl::InvalidArgumentError(
          absl::StrCat("line ", number, ": the token is also on line ", first->second)));
    }
  }
  std::erase_if(entries, [&](const Entry& entry) { return repeated.contains(entry.hash); });
  return entries;
}

absl::Status Tokens::Adopt(const absl::StatusOr<std::string>& text) {
  last_seen_ = last_tried_ = Fingerprint(text);
  absl::Status fault;
  Entries entries = Parse(text.value_or(""), fault);
  const auto count = static_cast<double>(entries.size());
  {
    const std::lock_guard lock(mutex_);
    entries_ = std::move(entries);
    ++version_;
  }
  GW_RETURN_IF_ERROR(text.status());
  if (!fault.ok()) {
    return absl::InvalidArgumentError(absl::StrCat("--tokens=", path_, ": ", fault.message()));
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
    runtime::Log(
        runtime::Severity::kWarning,
        absl::StrCat(text.ok() ? "refusing the tokens of faulty lines: " : "refusing every token: ",
                     status.message()));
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

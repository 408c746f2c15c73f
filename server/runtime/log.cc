#include "server/runtime/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <bit>
#include <iterator>
#include <utility>

namespace gradwire::runtime {
namespace {

constexpr char32_t kReplacement = 0xFFFD;

thread_local const LogScope* innermost_scope = nullptr;

spdlog::logger& Logger() {
  // Never destroyed, since a library's threads may log while the process exits.
  static spdlog::logger* const logger = [] {
    auto* made = new spdlog::logger("gradwire", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%fZ","level":"%l"%v})",
                      spdlog::pattern_time_type::utc);
    return made;
  }();
  return *logger;
}

spdlog::level::level_enum Level(Severity severity) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  return kLevels[static_cast<int>(severity)];
}

// Removes the first character of `text`, or its first byte if that starts no valid UTF-8.
char32_t TakeCharacter(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text.front());
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  const size_t more = std::countl_one(lead) - 1;
  if (more == 0 || more > 3 || more > text.size()) return kReplacement;
  char32_t character = lead & (0x3F >> more);
  for (const char byte : text.substr(0, more)) {
    if ((byte & 0xC0) != 0x80) return kReplacement;
    character = character << 6 | (byte & 0x3F);
  }
  constexpr char32_t kLeast[] = {0, 0x80, 0x800, 0x10000};
  const bool surrogate = character >= 0xD800 && character <= 0xDFFF;
  if (character < kLeast[more] || character > 0x10FFFF || surrogate) return kReplacement;
  text.remove_prefix(more);
  return character;
}

// In printable ASCII alone, so that nothing can move a terminal's cursor or look like a new line.
void AppendString(std::string_view text, std::string& line) {
  const auto escape = [&](uint32_t unit) {
    fmt::format_to(std::back_inserter(line), "\\u{:04x}", unit);
  };
  line += '"';
  while (!text.empty()) {
    const char32_t character = TakeCharacter(text);
    if (character >= 0x10000) {
      escape(0xD800 + ((character - 0x10000) >> 10));
      escape(0xDC00 + (character & 0x3FF));
    } else if (character < ' ' || character > '~') {
      escape(character);
    } else {
      if (character == '"' || character == '\\') line += '\\';
      line += static_cast<char>(character);
    }
  }
  line += '"';
}

void Append(const LogField& field, std::string& line) {
  line += ',';
  AppendString(field.name, line);
  line += ':';
  if (const auto* text = std::get_if<std::string_view>(&field.value)) {
    AppendString(*text, line);
  } else {
    fmt::format_to(std::back_inserter(line), "{}", std::get<double>(field.value));
  }
}

}  // namespace

void SetLeastSeverity(Severity severity) { Logger().set_level(Level(severity)); }

bool IsLogged(Severity severity) { return Logger().should_log(Level(severity)); }

void Log(Severity severity, const std::string& message, std::initializer_list<LogField> fields) {
  if (!IsLogged(severity)) return;
  std::string line;
  Append({"message", message}, line);
  if (const LogScope* scope = innermost_scope) {
    Append({"request_id", scope->request_id}, line);
    if (!scope->tenant.empty()) Append({"tenant", scope->tenant}, line);
  }
  for (const LogField& field : fields) Append(field, line);
  Logger().log(Level(severity), spdlog::string_view_t(line));
}

LogScope::LogScope(const std::string& request_id, const std::string& tenant)
    : request_id(request_id), tenant(tenant), outer_(std::exchange(innermost_scope, this)) {}

LogScope::~LogScope() { innermost_scope = outer_; }

bool LogThrottle::Allows(Severity severity) {
  constexpr uint64_t kMostASecond = 50;
  if (!IsLogged(severity)) return false;
  const auto now = std::chrono::steady_clock::now();
  const std::lock_guard lock(mutex_);
  if (now - second_ >= std::chrono::seconds(1)) {
    if (asked_ > kMostASecond) {
      Log(severity, "lines were left out",
          {{"about", subject_}, {"count", static_cast<double>(asked_ - kMostASecond)}});
    }
    second_ = now;
    asked_ = 0;
  }
  return ++asked_ <= kMostASecond;
}

}  // namespace gradwire::runtime

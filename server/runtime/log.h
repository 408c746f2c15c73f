// The server's log: one JSON object a line, on stderr. Any bytes may be logged, and stay text.

#pragma once

#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <mutex>
#include <string>
#include <string_view>
#include <variant>

namespace gradwire::runtime {

enum class Severity { kDebug, kInfo, kWarning, kError };

struct LogField {
  std::string_view name;
  std::variant<std::string_view, double> value;  // A number must be finite.
};

void SetLeastSeverity(Severity severity);
bool IsLogged(Severity severity);
void Log(Severity severity, const std::string& message,
         std::initializer_list<LogField> fields = {});

// While it lives, the lines of its thread name this request. Both strings must outlive it.
class LogScope {
 public:
  LogScope(const std::string& request_id, const std::string& tenant);
  LogScope(const LogScope&) = delete;
  LogScope& operator=(const LogScope&) = delete;
  ~LogScope();

  const std::string& request_id;
  const std::string& tenant;

 private:
  const LogScope* const outer_;
};

// Keeps lines that a stranger can cause at will from filling a disk. Thread-safe.
class LogThrottle {
 public:
  explicit LogThrottle(const char* subject) : subject_(subject) {}

  // Whether to write one more. The first after a gap logs how many were left out.
  bool Allows(Severity severity);

 private:
  const char* const subject_;
  std::mutex mutex_;
  std::chrono::steady_clock::time_point second_;
  uint64_t asked_ = 0;  // Since `second_` began.
};

}  // namespace gradwire::runtime

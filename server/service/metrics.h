// What the server counts for Prometheus. No label's value comes from a client, or names a tenant.

#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/runtime/meters.h"

namespace gradwire::service {

// Thread-safe, and cheap enough for every step of a stream.
class MethodMetrics {
 public:
  virtual ~MethodMetrics() = default;

  virtual void CountCall(absl::StatusCode code) = 0;
  virtual void CountStep() = 0;
  // Of one unary call, or of one step.
  virtual void Add(const runtime::Usage& usage) = 0;
};

class Metrics {
 public:
  // What is read anew at each scrape.
  struct Readings {
    runtime::Totals totals;
    size_t open_calls;
  };

  // `read` is called on other threads, until the metrics are destroyed.
  static std::unique_ptr<Metrics> Create(std::function<Readings()> read);

  virtual ~Metrics() = default;

  // Only before the server starts. The result lives as long as the metrics do.
  virtual MethodMetrics& AddMethod(const std::string& name, bool streams) = 0;

  // Serves /metrics over HTTP at "host:port", and returns that with the real port.
  virtual absl::StatusOr<std::string> Expose(const std::string& address) = 0;
};

}  // namespace gradwire::service

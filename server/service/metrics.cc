#include "server/service/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/registry.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gradwire/status_macros.h"
#include "server/service/listen_address.h"

namespace gradwire::service {
namespace {

using prometheus::MetricType;

constexpr int kCodeCount = static_cast<int>(absl::StatusCode::kUnauthenticated) + 1;

// A family that is registered again is the same family.
prometheus::Counter& AddCounter(prometheus::Registry& registry, const char* name, const char* help,
                                const prometheus::Labels& labels) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add(labels);
}

prometheus::Histogram& AddTimes(prometheus::Registry& registry, const char* name, const char* help,
                                const std::string& method) {
  const prometheus::Histogram::BucketBoundaries seconds = {
      1e-5, 1e-4, 2.5e-4, 1e-3, 2.5e-3, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 25, 100};
  return prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add(
      {{"method", method}}, seconds);
}

// Finding a series takes a lock and a hash, so all are found at the start.
class MethodSeries final : public MethodMetrics {
 public:
  MethodSeries(prometheus::Registry& registry, const std::string& method, bool streams)
      : events_(AddCounter(registry, "gradwire_events_total",
                           "Events computed, once for each point", {{"method", method}})),
        fallbacks_(AddCounter(registry, "gradwire_fallbacks_total",
                              "Points at which a sum was run again as written",
                              {{"method", method}})),
        queued_(AddTimes(registry, "gradwire_queue_seconds",
                         "Waiting for a turn, in one call or step", method)),
        computing_(AddTimes(registry, "gradwire_compute_seconds", "Computing, in one call or step",
                            method)),
        compiling_(AddTimes(registry, "gradwire_compile_seconds",
                            "Compiling, in one call or step that compiled", method)) {
    for (int code = 0; code < kCodeCount; ++code) {
      const std::string name = absl::StatusCodeToString(static_cast<absl::StatusCode>(code));
      calls_[code] = &AddCounter(registry, "gradwire_calls_total", "Calls that have ended",
                                 {{"method", method}, {"code", name}});
    }
    if (streams) {
      steps_ = &AddCounter(registry, "gradwire_stream_steps_total", "Requests read from streams",
                           {{"method", method}});
    }
  }

  void CountCall(absl::StatusCode code) override { calls_.at(static_cast<int>(code))->Increment(); }

  void CountStep() override {
    if (steps_ != nullptr) steps_->Increment();
  }

  void Add(const runtime::Usage& usage) override {
    using Seconds = std::chrono::duration<double>;
    if ((usage.queued + usage.computing + usage.compiling).count() > 0) {
      queued_.Observe(Seconds(usage.queued).count());
    }
    if (usage.computing.count() > 0) computing_.Observe(Seconds(usage.computing).count());
    if (usage.compiling.count() > 0) compiling_.Observe(Seconds(usage.compiling).count());
    if (usage.events > 0) events_.Increment(static_cast<double>(usage.events));
    if (usage.fallbacks > 0) fallbacks_.Increment(static_cast<double>(usage.fallbacks));
  }

 private:
  std::array<prometheus::Counter*, kCodeCount> calls_{};
  prometheus::Counter* steps_ = nullptr;
  prometheus::Counter &events_, &fallbacks_;
  prometheus::Histogram &queued_, &computing_, &compiling_;
};

uint64_t ResidentBytes() {
  uint64_t mapped = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

struct Sample {
  uint64_t value;
  const char* label_value = nullptr;
};

prometheus::MetricFamily Family(MetricType type, const char* name, const char* help,
                                const std::vector<Sample>& samples, const char* label = nullptr) {
  prometheus::MetricFamily family{name, help, type};
  for (const Sample& sample : samples) {
    prometheus::ClientMetric& metric = family.metric.emplace_back();
    if (label != nullptr) metric.label.push_back({label, sample.label_value});
    metric.counter.value = metric.gauge.value = static_cast<double>(sample.value);
  }
  return family;
}

class ReadAtScrape final : public prometheus::Collectable {
 public:
  explicit ReadAtScrape(std::function<Metrics::Readings()> read) : read_(std::move(read)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    constexpr MetricType kCounter = MetricType::Counter, kGauge = MetricType::Gauge;
    const auto [totals, open_calls] = read_();
    return {
        Family(kGauge, "gradwire_open_calls", "Calls and streams that are open", {{open_calls}}),
        Family(kCounter, "gradwire_compiles_total", "Compiles", {{totals.compiles}}),
        Family(kCounter, "gradwire_cache_hits_total", "Compiled code that was found",
               {{totals.memory_hits, "memory"}, {totals.disk_hits, "disk"}}, "level"),
        Family(kCounter, "gradwire_cache_damaged_entries_total",
               "Entries on disk that failed their checksum", {{totals.damaged_entries}}),
        Family(kGauge, "gradwire_datasets", "Datasets held", {{totals.datasets}}),
        Family(kGauge, "gradwire_store_bytes", "What each store holds",
               {{totals.dataset_bytes, "datasets"},
                {totals.stored_column_bytes, "stored_columns"},
                {totals.host_column_bytes, "host_columns"},
                {totals.cache_memory_bytes, "cache_memory"},
                {totals.cache_disk_bytes, "cache_disk"}},
               "store"),
        Family(kGauge, "gradwire_store_capacity_bytes", "The cap on each store",
               {{totals.dataset_capacity, "datasets"},
                {totals.stored_column_capacity, "stored_columns"},
                {totals.host_column_capacity, "host_columns"},
                {totals.cache_memory_capacity, "cache_memory"},
                {totals.cache_disk_capacity, "cache_disk"}},
               "store"),
        Family(kGauge, "process_resident_memory_bytes", "Resident memory", {{ResidentBytes()}})};
  }

 private:
  const std::function<Metrics::Readings()> read_;
};

class PrometheusMetrics final : public Metrics {
 public:
  explicit PrometheusMetrics(std::function<Readings()> read)
      : readings_(std::make_shared<ReadAtScrape>(std::move(read))) {}

  MethodMetrics& AddMethod(const std::string& name, bool streams) override {
    return methods_.emplace_back(*registry_, name, streams);
  }

  absl::StatusOr<std::string> Expose(const std::string& address) override {
    GW_RETURN_IF_ERROR(CheckAddressIsFree(address));
    try {
      // The timeout keeps a silent connection from holding one of the few threads for long.
      exposer_.emplace(std::vector<std::string>{"listening_ports", address, "num_threads", "4",
                                                "request_timeout_ms", "5000"});
    } catch (const std::runtime_error&) {
      absl::Status refusal = CannotListen(address);
      if (!address.starts_with('[')) return refusal;
      return absl::UnavailableError(
          absl::StrCat(refusal.message(), ", or this build serves metrics over IPv4 alone"));
    }
    exposer_->RegisterCollectable(registry_);
    exposer_->RegisterCollectable(readings_);
    return WithPort(address, exposer_->GetListeningPorts().front());
  }

 private:
  const std::shared_ptr<prometheus::Registry> registry_ = std::make_shared<prometheus::Registry>();
  const std::shared_ptr<ReadAtScrape> readings_;
  std::list<MethodSeries> methods_;
  std::optional<prometheus::Exposer> exposer_;
};

}  // namespace

std::unique_ptr<Metrics> Metrics::Create(std::function<Readings()> read) {
  return std::make_unique<PrometheusMetrics>(std::move(read));
}

}  // namespace gradwire::service

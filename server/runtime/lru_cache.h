// A cache of immutable values with a size cap, which makes each value once however many ask.

#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "gradwire/status_macros.h"
#include "server/runtime/shared_cache.h"

namespace gradwire::runtime {

// SharedCache, which says what each method does, for values of one type.
template <typename T>
class LruCache : private SharedCache {
 public:
  using Value = std::shared_ptr<const T>;

  struct Made {
    Value value;
    uint64_t bytes;
  };

  using SharedCache::bytes;
  using SharedCache::capacity;
  using SharedCache::EraseWithPrefix;
  using SharedCache::SharedCache;
  using SharedCache::Shrink;

  Value Find(const std::string& key) { return Typed(SharedCache::Find(key)); }

  // `make` returns absl::StatusOr<Made>.
  template <typename Make>
  absl::StatusOr<Value> FindOrMake(const Caller& caller, const std::string& key, const Make& make,
                                   bool* kept = nullptr) {
    GW_ASSIGN_OR_RETURN(Found found,
                        SharedCache::FindOrMake(caller, key, [&]() -> absl::StatusOr<Sized> {
                          GW_ASSIGN_OR_RETURN(Made made, absl::StatusOr<Made>(make()));
                          return Sized{std::move(made.value), made.bytes};
                        }));
    if (kept != nullptr) *kept = found.kept;
    return Typed(std::move(found.value));
  }

  // `fill` returns absl::StatusOr<Value>.
  template <typename Fill>
  absl::StatusOr<Value> FindOrFill(const Caller& caller, const std::string& key, uint64_t bytes,
                                   const Fill& fill,
                                   Clock::time_point spare_since = Clock::time_point::max()) {
    const auto untyped = [&]() -> absl::StatusOr<Any> {
      GW_ASSIGN_OR_RETURN(Value filled, absl::StatusOr<Value>(fill()));
      return Any(std::move(filled));
    };
    GW_ASSIGN_OR_RETURN(Any value,
                        SharedCache::FindOrFill(caller, key, bytes, untyped, spare_since));
    return Typed(std::move(value));
  }

 private:
  static Value Typed(Any value) { return std::static_pointer_cast<const T>(std::move(value)); }
};

}  // namespace gradwire::runtime

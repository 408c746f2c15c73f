// On whose behalf the runtime is working.

#pragma once

#include <string>

#include "absl/strings/str_cat.h"
#include "server/backends/backend.h"
#include "server/runtime/meters.h"

namespace gradwire::runtime {

struct Caller {
  std::string tenant;  // Empty on a server that does not authenticate.
  backends::Cancellation cancellation;
  Usage* usage = nullptr;  // Where to add what the call costs, if anywhere.

  void CountEvents(uint64_t events) const {
    if (usage != nullptr) usage->events += events;
  }

  // Where this tenant's `id` is kept. The length keeps one tenant's keys apart from another's.
  std::string Key(const std::string& id) const {
    return absl::StrCat(tenant.size(), ":", tenant, "/", id);
  }
};

}  // namespace gradwire::runtime

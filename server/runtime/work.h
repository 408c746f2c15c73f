// Gives a call its turns at computing.

#pragma once

#include "server/backends/backend.h"
#include "server/runtime/caller.h"

namespace gradwire::runtime {

// Whatever is done for caller() shares the backend fairly with other tenants, and adds to the
// usage. It must call Cancellation::Rest before it waits for anything, a client included.
class Work {
 public:
  // Keeps references to both.
  Work(const backends::Backend& backend, const Caller& caller)
      : turn_(backend.slots().Of(caller.tenant), caller.cancellation),
        caller_{caller.tenant, backends::Cancellation(turn_), caller.usage} {}

  ~Work() {
    turn_.Release();
    if (caller_.usage == nullptr) return;
    caller_.usage->queued += turn_.waited();
    caller_.usage->computing += turn_.held();
  }

  const Caller& caller() const { return caller_; }

 private:
  backends::Turn turn_;
  const Caller caller_;
};

}  // namespace gradwire::runtime

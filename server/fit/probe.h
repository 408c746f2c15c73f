// How one fit asks for its likelihood, and waits for the answer.

#pragma once

#include <cmath>
#include <coroutine>
#include <cstdint>
#include <span>
#include <utility>

#include "server/fit/objective.h"

namespace gradwire::fit {

// Whoever runs the fit reads its question, has the points evaluated, and calls Resume.
class Probe {
 public:
  class [[nodiscard]] Question {
   public:
    Question(Probe& probe, Vector point, Want want) : probe_(probe), want_(want) {
      local_.point = std::move(point);
    }

    // A step that overflowed is invalid with no need to ask.
    bool await_ready() const { return !AllFinite(local_.point); }
    void await_suspend(std::coroutine_handle<> fit) {
      probe_.question_ = this;
      fit_ = fit;
      ++probe_.steps_;
      if (OrderOf(want_) == 2) ++probe_.hessians_;
    }
    Local await_resume() {
      probe_.Finish(local_);
      return std::move(local_);
    }

    Want want() const { return want_; }
    Local& local() { return local_; }

   private:
    friend class Probe;

    Probe& probe_;
    const Want want_;
    Local local_;
    std::coroutine_handle<> fit_;
  };

  // Keeps a reference to the objective.
  explicit Probe(const Objective& shared) : objective_(&shared) {}
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;

  // Awaiting it gives the Local.
  Question At(Vector point, Want want) { return {*this, std::move(point), want}; }

  const Objective& objective() const { return *objective_; }
  const Likelihood& likelihood() const { return *objective_->likelihood; }
  // From here on the fit has an objective that no other shares.
  void Change(Objective objective) { objective_ = &(own_ = std::move(objective)); }
  // Adds `gradient` times the distance from `origin` to every answer.
  void Tilt(Vector gradient, Vector origin) {
    tilt_ = std::move(gradient);
    origin_ = std::move(origin);
  }

  uint32_t steps() const { return steps_; }
  uint32_t hessians() const { return hessians_; }
  // The last point that was found invalid. Empty if there has been none since it was cleared.
  Vector& obstacle() { return obstacle_; }

  // These are for a fit that has paused.
  Question& question() const { return *question_; }
  void Resume() { question_->fit_.resume(); }

 private:
  void Finish(Local& local) {
    for (size_t k = 0; k < tilt_.size() && local.valid(); ++k) {
      local.value += tilt_[k] * (local.point[k] - origin_[k]);
      local.gradient[k] += tilt_[k];
      if (!std::isfinite(local.value) || !std::isfinite(local.gradient[k])) local.value = kInfinity;
    }
    if (!local.valid() && AllFinite(local.point)) obstacle_ = local.point;
  }

  const Objective* objective_;
  Objective own_{};
  Vector tilt_, origin_, obstacle_;
  Question* question_ = nullptr;
  uint32_t steps_ = 0, hessians_ = 0;
};

}  // namespace gradwire::fit

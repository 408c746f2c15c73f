// The likelihood along one parameter, with the others at their best.
//
// A free parameter is held by the box and stays free in the kernels, so nothing is compiled.

#pragma once

#include <optional>
#include <utility>

#include "gradwire/v1/fit.pb.h"
#include "server/fit/minimise.h"

namespace gradwire::fit {

// Keeps a reference to the probe. Its endings refer to it.
class Profile {
 public:
  Profile(Probe& probe, const v1::ProfilePoint& settings);

  // `near` has the free parameters at some other value of the profile.
  Task<Ending> At(double value, Vector near);

  // The profile's minimum, and the ends that fit.proto describes.
  Task<std::pair<Ending, Range>> FindInterval(Vector start, const v1::ProfileInterval& task);

 private:
  struct Place {
    double value;  // Of the parameter.
    double objective;
    Vector point;
  };

  // The objective is NaN if the fit did not converge, and infinite if the place is invalid.
  Task<Place> Visit(double value, Vector near);
  Task<double> FindEnd(Place centre, double rise, double step);
  Task<bool> Narrow(Range around);
  // From here on, another parameter is held on the line that the covariance draws through `origin`.
  void Tie(const Parameter& companion, const Vector& origin);

  struct Line {
    size_t companion;
    double origin, companion_origin, slope;
  };

  Probe& probe_;
  const Parameter& held_;
  const Vector covariance_;
  Box box_;
  Range limits_;  // Of the parameter, and where its companion meets its own.
  std::optional<Line> line_;
  Place lowest_{0, kInfinity};
  Range visited_{kInfinity, -kInfinity};
};

}  // namespace gradwire::fit

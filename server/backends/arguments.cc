#include "server/backends/arguments.h"

#include "absl/strings/str_cat.h"

namespace gradwire::backends {

absl::StatusOr<Words> PackArguments(std::span<const Formal> formals,
                                    std::initializer_list<Actual> actuals) {
  if (actuals.size() != formals.size()) {
    return absl::InternalError(absl::StrCat("generated code takes ", formals.size(),
                                            " arguments but was given ", actuals.size()));
  }
  Words words;
  for (const Actual& actual : actuals) {
    const Formal& formal = formals[words.size()];
    // The linker usually gives equal names one address, and this runs for every tile.
    const bool named = actual.name.data() == formal.name || actual.name == formal.name;
    if (!named || actual.role != formal.role) {
      return absl::InternalError(absl::StrCat("argument ", words.size(), " of generated code is ",
                                              formal.name, ", and ", std::string(actual.name),
                                              " does not match it in name and role"));
    }
    words.push_back(actual.word);
  }
  return words;
}

}  // namespace gradwire::backends

// Spoils a valid message a little, so that it fails one check and passes those before it.

#pragma once

#include "tests/fuzz/choices.h"

namespace google::protobuf {
class Message;
}

namespace gradwire::fuzz {

// Changes a few fields at any depth, or a few bytes of the wire format. The result is always
// something that protobuf has parsed, as every request is that reaches our code.
void Damage(Choices& choices, google::protobuf::Message& message);

}  // namespace gradwire::fuzz

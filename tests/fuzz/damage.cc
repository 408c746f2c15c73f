#include "tests/fuzz/damage.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <string>
#include <vector>

namespace gradwire::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// The message and all that it holds, so that a deep field is hit as often as a shallow one.
void ListMessages(Message& message, std::vector<Message*>& all) {
  all.push_back(&message);
  const Reflection& access = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      ListMessages(*access.MutableMessage(&message, field), all);
      continue;
    }
    for (int k = 0; k < access.FieldSize(message, field); ++k) {
      ListMessages(*access.MutableRepeatedMessage(&message, field, k), all);
    }
  }
}

std::string Text(Choices& choices, const FieldDescriptor& field) {
  if (field.type() == FieldDescriptor::TYPE_BYTES) return choices.Bytes(64);
  if (choices.OneIn(4)) return std::string(choices.Below(600), 'x');
  constexpr const char* kTexts[] = {"",           "value",    "@weight", "@row",
                                    "real#name0", "\"\n%s\\", "π/../é"};
  return choices.Among(kTexts);
}

// Sets the field, or adds to it if it is repeated.
void Put(Choices& choices, Message& message, const FieldDescriptor* field) {
  const Reflection& access = *message.GetReflection();
  const auto put = [&](auto set, auto add, const auto& value) {
    (access.*(field->is_repeated() ? add : set))(&message, field, value);
  };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return put(&Reflection::SetInt32, &Reflection::AddInt32, choices.Integer());
    case FieldDescriptor::CPPTYPE_INT64:
      return put(&Reflection::SetInt64, &Reflection::AddInt64, choices.Integer());
    case FieldDescriptor::CPPTYPE_UINT32:
      return put(&Reflection::SetUInt32, &Reflection::AddUInt32, choices.Integer());
    case FieldDescriptor::CPPTYPE_UINT64:
      return put(&Reflection::SetUInt64, &Reflection::AddUInt64, choices.Integer());
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return put(&Reflection::SetDouble, &Reflection::AddDouble, choices.Real());
    case FieldDescriptor::CPPTYPE_FLOAT:
      return put(&Reflection::SetFloat, &Reflection::AddFloat, choices.Below(4));
    case FieldDescriptor::CPPTYPE_BOOL:
      return put(&Reflection::SetBool, &Reflection::AddBool, choices.OneIn(2));
    case FieldDescriptor::CPPTYPE_ENUM: {
      const auto& type = *field->enum_type();
      const int known = type.value(choices.Below(type.value_count()))->number();
      return put(&Reflection::SetEnumValue, &Reflection::AddEnumValue,
                 choices.OneIn(8) ? choices.Integer() : known);
    }
    case FieldDescriptor::CPPTYPE_STRING:
      return field->is_repeated() ? access.AddString(&message, field, Text(choices, *field))
                                  : access.SetString(&message, field, Text(choices, *field));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      if (field->is_repeated()) {
        const int size = access.FieldSize(message, field);
        Message& added = *access.AddMessage(&message, field);
        if (size > 0) added.CopyFrom(access.GetRepeatedMessage(message, field, size - 1));
      } else {
        access.MutableMessage(&message, field);
      }
  }
}

void DamageField(Choices& choices, Message& root) {
  std::vector<Message*> all;
  ListMessages(root, all);
  Message& message = *choices.Among(all);
  const auto& type = *message.GetDescriptor();
  if (type.field_count() == 0) return;
  const FieldDescriptor* field = type.field(choices.Below(type.field_count()));
  const Reflection& access = *message.GetReflection();
  if (choices.OneIn(6)) return access.ClearField(&message, field);

  const int size = field->is_repeated() ? access.FieldSize(message, field) : 0;
  Put(choices, message, field);
  if (size == 0) return;
  // The new element stays, replaces another, or goes and takes another with it.
  access.SwapElements(&message, field, choices.Below(size), size);
  for (int removals = choices.Below(3); removals > 0; --removals) {
    access.RemoveLast(&message, field);
  }
}

void DamageBytes(Choices& choices, std::string& wire) {
  const size_t place = choices.Below(wire.size() + 1);
  const std::string patch = choices.Bytes(6);
  wire.replace(place, choices.OneIn(4) ? choices.Below(8) : patch.size(), patch);
}

}  // namespace

void Damage(Choices& choices, Message& message) {
  const google::protobuf::LogSilencer about_text_that_is_not_utf8;
  do {
    if (!choices.OneIn(4)) {
      DamageField(choices, message);
      continue;
    }
    const std::string whole = message.SerializeAsString();
    std::string wire = whole;
    DamageBytes(choices, wire);
    if (!message.ParseFromString(wire)) Require(message.ParseFromString(whole), "messages parse");
  } while (choices.OneIn(3));
}

}  // namespace gradwire::fuzz

#pragma once

// A kernel's arguments, kept as they travel with each launch, which then only has to copy them.

#include <vector>

#include "protocol/ipc/wire.h"
#include "protocol/opencl/messages.h"

namespace calrun::shim::opencl {

using namespace calrun::opencl;

struct Object;

// A kernel argument, but for the bytes of a value.
struct ArgumentContent {
  ArgumentHeader header;
  // An object's ObjectId, or an address in shared virtual memory.
  uint64_t reference = 0;
  // Not retained, as the API has it. The name tells whether it is still the same object.
  const Object* object = nullptr;
  // What of it can sway the driver's status.
  uint64_t traits = 0;

  bool has_reference() const {
    return header.content == ArgumentHeader::kObject || header.content == ArgumentHeader::kSvm;
  }
};

void put(Writer& out, const ArgumentContent& content, const void* bytes);

struct Argument {
  ArgumentKind kind;
  ArgumentContent content;
  // Where its fields end among those of all.
  size_t end;
};

// Only `add` and `set` write, so threads may launch one kernel together, as the API allows.
class Arguments {
 public:
  // Adds one that is not set.
  void add(ArgumentKind kind);
  // The content's traits must cover the index.
  [[gnu::always_inline]] void set(size_t index, const ArgumentContent& content, const void* bytes) {
    Argument& argument = all_[index];
    const auto [form, size] = content.header;
    std::byte* end = fields_.data() + argument.end;
    if (form != argument.content.header.content || size != argument.content.header.size) [[unlikely]] {
      replace_fields(index, content, bytes);
    } else if (form == ArgumentHeader::kBytes) {
      copy_value(end - padded(size), bytes, size);
    } else if (content.has_reference()) {
      std::memcpy(end - sizeof content.reference, &content.reference, sizeof content.reference);
    }
    traits_ += content.traits - argument.content.traits;
    argument.content = content;
  }

  size_t size() const { return all_.size(); }
  const Argument& operator[](size_t index) const { return all_[index]; }
  auto begin() const { return all_.begin(); }
  auto end() const { return all_.end(); }
  Bytes fields() const { return fields_; }
  // What of them can sway the driver's status.
  uint64_t traits() const { return traits_; }

 private:
  // By value, so that the caller's can stay in registers.
  void replace_fields(size_t index, ArgumentContent content, const void* bytes);

  std::vector<Argument> all_;
  std::vector<std::byte> fields_;
  uint64_t traits_ = 0;
};

}  // namespace calrun::shim::opencl

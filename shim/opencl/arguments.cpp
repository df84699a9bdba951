#include "shim/opencl/arguments.h"

namespace calrun::shim::opencl {

void put(Writer& out, const ArgumentContent& content, const void* bytes) {
  out.put(content.header);
  if (content.header.content == ArgumentHeader::kBytes) {
    out.put_array(Bytes(static_cast<const std::byte*>(bytes), content.header.size));
  } else if (content.has_reference()) {
    out.put(content.reference);
  }
}

void Arguments::add(ArgumentKind kind) {
  Writer unset;
  put(unset, {}, nullptr);
  fields_.insert(fields_.end(), unset.bytes().begin(), unset.bytes().end());
  all_.push_back({kind, {}, fields_.size()});
}

void Arguments::replace_fields(size_t index, ArgumentContent content, const void* bytes) {
  const Bytes old = fields_;
  Writer out;
  out.put_fields(old.first(index == 0 ? 0 : all_[index - 1].end));
  put(out, content, bytes);
  out.put_fields(old.subspan(all_[index].end));
  const size_t growth = out.bytes().size() - old.size();
  fields_.assign(out.bytes().begin(), out.bytes().end());
  for (Argument& argument : std::span(all_).subspan(index)) argument.end += growth;
}

}  // namespace calrun::shim::opencl

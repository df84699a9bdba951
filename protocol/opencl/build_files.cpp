#include "protocol/opencl/build_files.h"

#include "protocol/base/files.h"
#include "protocol/base/limits.h"
#include "protocol/ipc/fields.h"

namespace calrun::opencl {
namespace {

void put_optional(Writer& out, const std::optional<std::string>& text) {
  text ? out.put_array(*text) : out.put(kNullArray);
}

std::optional<std::string> get_optional(Reader& in) {
  const std::string_view text = in.get_text();
  return text.data() != nullptr ? std::optional<std::string>(text) : std::nullopt;
}

}  // namespace

std::optional<std::string> BuildFiles::contents_of(const std::string& path) {
  struct stat facts {};
  return stat(path.c_str(), &facts) == 0 && S_ISREG(facts.st_mode) ? read_file(path, limits::kMessageBytes)
                                                                   : std::nullopt;
}

std::pair<uint64_t, uint64_t> BuildFiles::identity_of(const std::string& path) {
  struct stat facts {};
  stat(path.c_str(), &facts);
  return {facts.st_dev, facts.st_ino};
}

void BuildFiles::encode(Writer& out) const {
  put(out, directory, files.size(), places.size(), static_cast<uint8_t>(is_repeatable),
      static_cast<uint8_t>(may_have_variables), static_cast<uint8_t>(may_take_long));
  put_optional(out, options_for_copy);
  for (const File& file : files) {
    out.put_array(file.path);
    put_optional(out, file.contents);
  }
  for (const Place& place : places) put(out, place.path, place.identity.first, place.identity.second);
}

BuildFiles BuildFiles::decode(Reader& in) {
  BuildFiles all;
  all.directory = in.get_text();
  const auto file_count = in.get<size_t>();
  const auto place_count = in.get<size_t>();
  all.is_repeatable = in.get<uint8_t>() != 0;
  all.may_have_variables = in.get<uint8_t>() != 0;
  all.may_take_long = in.get<uint8_t>() != 0;
  all.options_for_copy = get_optional(in);
  while (all.files.size() < file_count) all.files.push_back({std::string(in.get_text()), get_optional(in)});
  while (all.places.size() < place_count)
    all.places.push_back({std::string(in.get_text()), {in.get<uint64_t>(), in.get<uint64_t>()}});
  return all;
}

}  // namespace calrun::opencl

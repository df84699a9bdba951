#include "protocol/config/api.h"

#include "protocol/apis.h"
#include "protocol/base/error.h"
#include "protocol/base/text.h"

namespace calrun {

std::span<const ApiDescriptor* const> all_apis() { return kApis; }

const ApiDescriptor& descriptor_of(Api api) {
  for (const ApiDescriptor* each : kApis) {
    if (each->id == api) return *each;
  }
  throw ProtocolError("unknown API");
}

const ApiDescriptor& descriptor_of(std::string_view name) {
  for (const ApiDescriptor* each : kApis) {
    if (each->name == name) return *each;
  }
  throw ProtocolError(text("'{}' is no API", name));
}

std::string describe_status(int32_t status) { return status > 0xffff ? text("{:#x}", status) : std::to_string(status); }

}  // namespace calrun

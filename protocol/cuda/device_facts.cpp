#include "protocol/cuda/device_facts.h"

#include "protocol/base/text.h"
#include "protocol/config/settings.h"

namespace calrun::cuda {

std::string name_of_gpu(std::string_view uuid) {
  std::string name = "GPU-";
  for (size_t i = 0; i < uuid.size(); ++i) {
    const bool starts_group = i == 4 || i == 6 || i == 8 || i == 10;
    name += text("{}{:02x}", starts_group ? "-" : "", static_cast<uint8_t>(uuid[i]));
  }
  return name;
}

void put_device_report(Writer& writer, const policy::DeviceFacts& facts, std::optional<uint64_t> free_memory) {
  put(writer, facts.name, facts.total_memory, facts.uuid, facts.bus_id, facts.compute_mode,
      free_memory.value_or(UINT64_MAX));
}

std::pair<policy::DeviceFacts, std::optional<uint64_t>> get_device_report(Reader& reader) {
  const auto next_text = [&] { return std::string(reader.get_text()); };
  policy::DeviceFacts facts{next_text(), policy::DeviceFacts::kGpu, reader.get<uint64_t>(), next_text(), next_text(),
                            next_text()};
  const auto free_memory = reader.get<uint64_t>();
  return {std::move(facts), free_memory != UINT64_MAX ? std::optional(free_memory) : std::nullopt};
}

void apply_mps_limits(policy::Tenant& tenant, const std::vector<policy::SharedDevice*>& devices,
                      std::string_view limits) {
  for (const std::string& entry : split(trim(limits), ",")) {
    const size_t equals = std::min(entry.find('='), entry.size() - 1);
    const std::string device = lower_case(trim(entry.substr(0, equals)));
    const std::optional<uint64_t> ordinal = parse_unsigned(device);
    const bool is_uuid = device.size() > 4 && (device.starts_with("gpu-") || device.starts_with("mig-"));
    const std::optional<Amount> amount = parse_amount(trim(entry.substr(equals + 1)), false);
    if (!amount || !(ordinal || is_uuid))
      throw Error(text("{}='{}' is not valid; it takes a list such as 0=1G,1=512M", kMpsLimitVariable, limits));
    for (size_t index = 0; index < devices.size(); ++index) {
      if (is_uuid ? name_of_gpu(devices[index]->facts.uuid).substr(4).starts_with(device.substr(4)) : index == ordinal)
        tenant.limit_device(*devices[index], amount->bytes, kMpsLimitVariable);
    }
  }
}

size_t bytes_of_array(const CUDA_ARRAY3D_DESCRIPTOR& array, bool has_levels) {
  const auto is_among = [&](std::initializer_list<CUarray_format> formats) {
    return std::find(formats.begin(), formats.end(), array.Format) != formats.end();
  };
  // Its memory comes from cuMemCreate.
  if ((array.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) != 0) return 0;
  const bool is_wide = is_among({CU_AD_FORMAT_UNSIGNED_INT32, CU_AD_FORMAT_SIGNED_INT32, CU_AD_FORMAT_FLOAT});
  const bool is_half = is_among({CU_AD_FORMAT_UNSIGNED_INT16, CU_AD_FORMAT_SIGNED_INT16, CU_AD_FORMAT_HALF,
                                 CU_AD_FORMAT_UNORM_INT16X1, CU_AD_FORMAT_UNORM_INT16X2, CU_AD_FORMAT_UNORM_INT16X4,
                                 CU_AD_FORMAT_SNORM_INT16X1, CU_AD_FORMAT_SNORM_INT16X2, CU_AD_FORMAT_SNORM_INT16X4});
  const size_t channel = is_wide ? 4 : is_half ? 2 : 1;
  // The driver rejects sizes that could overflow this.
  const size_t bytes =
      array.Width * std::max<size_t>(array.Height, 1) * std::max<size_t>(array.Depth, 1) * array.NumChannels * channel;
  return has_levels ? bytes + bytes / 3 : bytes;
}

}  // namespace calrun::cuda

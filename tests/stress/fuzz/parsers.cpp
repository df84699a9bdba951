#include <sys/socket.h>

#include <algorithm>

#include "daemon/cuda/code_traits.h"
#include "daemon/cuda/device_mask.h"
#include "protocol/base/text.h"
#include "protocol/config/options.h"
#include "protocol/config/settings.h"
#include "protocol/config/shims.h"
#include "protocol/cuda/image.h"
#include "protocol/ipc/control.h"
#include "protocol/level_zero/affinity_mask.h"
#include "shim/core/spirv.h"
#include "shim/opencl/sources.h"
#include "tests/stress/fuzz/targets.h"

namespace calrun::fuzz {
namespace {

std::string text_of(Bytes input) { return {reinterpret_cast<const char*>(input.data()), input.size()}; }

}  // namespace

// The input goes once as a whole packet, and once as the payload of a good one.
void handshake(Bytes input) {
  std::array<int, 2> ends{};
  insist(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0);
  const Descriptor sender(ends[0]);
  const Descriptor receiver(ends[1]);
  if (!input.empty()) send(sender.get(), input.data(), input.size(), MSG_DONTWAIT);
  send_message(sender.get(), MessageKind::kHello, input);
  while (wait_readable(receiver.get(), Timeout::zero())) {
    try {
      const Hello hello = Hello::decode(receive_message(receiver.get()).value().payload);
      Writer again;
      hello.encode(again);
      insist(Hello::decode(again.bytes()) == hello);
    } catch (const Error&) {
      // A refusal.
    }
  }
}

void images(Bytes input) {
  if (input.empty()) return;
  if (const auto size = cuda::image_size(input.data(), input.size())) insist(*size <= input.size());
  try {
    worker::cuda::traits_of(input, {9});
  } catch (const std::bad_alloc&) {
    // That fails the call.
  }
  for (const auto& [id, size] : shim::facts_of(input).constant_sizes) insist(size <= sizeof(uint64_t));
  const std::array sources = {shim::opencl::SourceText(text_of(input))};
  insist(!shim::opencl::printing_of(sources).is_possible || sources[0].code.find("printf") != std::string::npos);
  shim::opencl::may_declare_variables(sources);
  insist(shim::opencl::expanded_size_of(sources) >= 0);
}

void masks(Bytes input) {
  const std::string mask = text_of(input);
  const std::vector<worker::cuda::DeviceIdentity> gpus = {{"GPU-ab12", "2"}, {"GPU-ab34", "1"}, {"GPU-cd", "3"}};
  const std::vector<size_t> tiles = {2, 0, 4};
  for (const bool other_way : {false, true}) {
    try {
      for (const size_t gpu : worker::cuda::visible_devices(gpus, mask.c_str(), other_way ? "PCI_BUS_ID" : nullptr))
        insist(gpu < gpus.size());
    } catch (const Failure&) {
      // A refusal.
    }
    try {
      for (const auto& [card, tile] : level_zero::visible_devices(tiles, other_way, mask))
        insist(card < tiles.size() && (!tile || *tile < tiles[card]));
    } catch (const Error&) {
      // Likewise.
    }
  }
}

// The input is lines of NAME=VALUE.
void options(Bytes input) {
  Environment given;
  for (const std::string& line : split(text_of(input), std::string_view("\n\0", 2))) {
    const size_t equals = line.find('=');
    if (equals != std::string::npos) given[line.substr(0, equals)] = line.substr(equals + 1);
  }
  const Apis apis(all_apis().begin(), all_apis().end());
  const Environment shimmed = with_shims(given, "/opt/lib/calrun", apis);
  for (const ApiDescriptor* api : apis) insist(has_shim(shimmed, *api));
  report_unused_settings(given);
  insist(printable(printable(text_of(input))) == printable(text_of(input)));
  try {
    const Settings settings = read_settings(given);
    for (const ApiDescriptor* api : apis) driver_settings(given, settings.driver_variables, *api);
    resolve_options(given);
  } catch (const Error&) {
    // A refusal.
  }
}

}  // namespace calrun::fuzz

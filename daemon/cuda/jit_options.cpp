#include "daemon/cuda/jit_options.h"

#include "protocol/base/text.h"

namespace calrun::worker::cuda {
namespace {

bool points_into_client(CUjit_option option) {
  return option == CU_JIT_GLOBAL_SYMBOL_NAMES || option == CU_JIT_GLOBAL_SYMBOL_ADDRESSES ||
         option == CU_JIT_REFERENCED_KERNEL_NAMES || option == CU_JIT_REFERENCED_VARIABLE_NAMES;
}

}  // namespace

JitOptions::JitOptions(Reader& in) {
  constexpr size_t kLargestLog = size_t{64} << 20;
  const auto given = in.get_array<JitOption>();
  require(given.size() <= 2 * size_t{CU_JIT_NUM_OPTIONS});
  std::map<int, size_t> largest;
  for (auto [option, value] : given) {
    require(option < CU_JIT_NUM_OPTIONS);
    if (points_into_client(option))
      refuse(text("the compiler option {}, which names host symbols,", static_cast<int>(option)));
    if (option == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES || option == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) {
      value = std::min<size_t>(static_cast<unsigned>(value), kLargestLog);
      largest[option] = std::max(largest[option], value);
    }
    options_.push_back(option);
    values_.push_back(reinterpret_cast<void*>(value));
  }
  for (size_t i = 0; i < given.size(); ++i) {
    if (!is_log_buffer(options_[i]) || values_[i] == nullptr) continue;
    // Each buffer's size is the next option in the enumeration.
    logs_[i].resize(largest[options_[i] + 1] + 1);
    values_[i] = logs_[i].data();
  }
}

void JitOptions::report(Writer& out) const {
  for (size_t i = 0; i < options_.size(); ++i) {
    if (const auto log = logs_.find(i); log != logs_.end()) {
      const size_t room = log->second.size() - 1;
      out.put_array(log->second.data(), std::min(strnlen(log->second.data(), room) + 1, room));
    } else {
      put(out, values_[i]);
    }
  }
}

}  // namespace calrun::worker::cuda

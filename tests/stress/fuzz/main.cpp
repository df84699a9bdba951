// One libFuzzer program for all targets: FUZZ_TARGET=NAME fuzz [LIBFUZZER_ARGUMENT...]

#include <unistd.h>

#include <cstdio>
#include <map>

#include "protocol/base/log.h"
#include "tests/stress/fuzz/targets.h"

namespace {

void (*target)(calrun::Bytes) = nullptr;

}  // namespace

// The sanitizer's own would end the program, where the product gets bad_alloc and fails the call.
void* operator new(size_t size) {
  void* memory = size < (size_t{64} << 20) ? std::malloc(size) : nullptr;
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerInitialize(const int* /*count*/, char*** /*arguments*/) {
  using namespace calrun;
  const std::map<std::string_view, void (*)(Bytes)> targets = {
      {"handshake", fuzz::handshake},    {"images", fuzz::images},       {"masks", fuzz::masks},
      {"options", fuzz::options},        {"ocl", fuzz::opencl_commands}, {"cuda", fuzz::cuda_commands},
      {"l0", fuzz::level_zero_commands},
  };
  const auto found = targets.find(value_of(current_environment(), "FUZZ_TARGET"));
  if (found == targets.end()) {
    std::fputs("FUZZ_TARGET must be handshake, images, masks, options, ocl, cuda or l0\n", stderr);
    _exit(2);
  }
  target = found->second;
  log::configure(read_settings({{"CAL_MAX_VERBOSITY", "silent"}}), "fuzzer");
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  target({data, size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)

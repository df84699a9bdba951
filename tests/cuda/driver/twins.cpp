// The test kernels, compiled for the host.

#include "tests/cuda/driver/code.h"
// After everything else, because they redefine printf and assert.
#include "tests/cuda/driver/kernels/asserting.cu"
#include "tests/cuda/driver/kernels/basic.cu"
#include "tests/cuda/driver/kernels/conditional.cu"
#include "tests/cuda/driver/kernels/link_main.cu"
#include "tests/cuda/driver/kernels/link_part.cu"
#include "tests/cuda/driver/kernels/managed.cu"
#include "tests/cuda/driver/kernels/printing.cu"

namespace calrun::test_driver {
namespace {

template <typename... Types>
Twin make_twin(void (*kernel)(Types...)) {
  Twin result;
  (result.parameters.push_back({round_up(size_of(result.parameters), alignof(Types)), sizeof(Types)}), ...);
  result.run = [kernel, parameters = result.parameters](const std::byte* arguments) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      kernel(*reinterpret_cast<const Types*>(arguments + parameters[kIndex].offset)...);
    }
    (std::index_sequence_for<Types...>());
  };
  return result;
}

template <typename T>
const T* entry_named(const std::map<std::string, T>& entries, const std::string& name) {
  const auto found = entries.find(name);
  return found == entries.end() ? nullptr : &found->second;
}

}  // namespace

const Twin* find_twin(const std::string& name, const Parameters& parameters) {
#define TWIN(kernel) \
  { #kernel, make_twin(::kernel) }
  static const auto& twins = *new std::map<std::string, Twin>{
      TWIN(nothing),       TWIN(add),           TWIN(fill),          TWIN(increment),
      TWIN(mixed),         TWIN(sum_large),     TWIN(wait_for_flag), TWIN(geometry),
      TWIN(bump_counter),  TWIN(read_table),    TWIN(read_texture),  TWIN(read_texture_2d),
      TWIN(write_surface), TWIN(store),         TWIN(set_condition), TWIN(say),
      TWIN(check),         TWIN(touch_managed), TWIN(use_twice)};
#undef TWIN
  const Twin* twin = entry_named(twins, name);
  return twin && (twin->parameters == parameters || !accepts_foreign_code()) ? twin : nullptr;
}

const TwinVariable* find_twin_variable(const std::string& name, const Variable& variable) {
  static const auto& variables =
      *new std::map<std::string, TwinVariable>{{"counter", {&counter, sizeof(counter), false}},
                                               {"table", {&table, sizeof(table), false}},
                                               {"shared_value", {&shared_value, sizeof(shared_value), true}}};
  const TwinVariable* twin = entry_named(variables, name);
  if (!twin || !accepts_foreign_code()) return twin;
  return twin->size == variable.size && twin->managed == variable.managed ? twin : nullptr;
}

}  // namespace calrun::test_driver

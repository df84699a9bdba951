#include "tests/cuda/driver/twin_runtime.h"

#include <unistd.h>

#include <array>
#include <cstdarg>

#include "tests/cuda/driver/modules.h"

namespace calrun::test_driver {
namespace {

// Ends one thread. The others run on, so that each can fail its assertion too.
struct AssertionFailed {};

struct RunningGrid {
  Context& context;
  // Each twin variable, and the address of this module's copy.
  std::vector<std::pair<const TwinVariable*, CUdeviceptr>> variables;
  twin::Position position;
  Window window{&context};
};

thread_local RunningGrid* running_grid = nullptr;

void stop_after_fault() {
  if (const CUresult fault = running_grid->context.fault) fail(fault);
}

// Gives false after the last.
bool step(twin::Dimensions& index, const twin::Dimensions& size) {
  for (const auto axis : {&twin::Dimensions::x, &twin::Dimensions::y, &twin::Dimensions::z}) {
    if (++(index.*axis) < size.*axis) return true;
    index.*axis = 0;
  }
  return false;
}

std::string dimensions_text(const twin::Dimensions& index) {
  return "[" + std::to_string(index.x) + "," + std::to_string(index.y) + "," + std::to_string(index.z) + "]";
}

}  // namespace

void run_grid(const Function& function, const CUDA_KERNEL_NODE_PARAMS_v3& launch, const std::byte* arguments) {
  // A graph can outlive the module of its kernel.
  require(function.live, CUDA_ERROR_ILLEGAL_ADDRESS);
  const Code& code = function.module->code;
  const Twin* kernel = find_twin(function.name, code.kernels.at(function.name));
  // A foreign kernel does nothing.
  if (!kernel) return;
  decltype(RunningGrid::variables) variables;
  for (const auto& [name, region] : function.module->variables) {
    if (const TwinVariable* twin = find_twin_variable(name, code.variables.at(name))) {
      variables.emplace_back(twin, region->base);
    }
  }
  const twin::Dimensions grid_size{launch.gridDimX, launch.gridDimY, launch.gridDimZ};
  const twin::Dimensions block_size{launch.blockDimX, launch.blockDimY, launch.blockDimZ};
  RunningGrid grid{*function.owner, std::move(variables), {grid_size, block_size, {}, {}, launch.sharedMemBytes}};
  running_grid = &grid;
  do {
    stop_after_fault();
    bool asserted = false;
    do {
      try {
        kernel->run(arguments);
      } catch (const AssertionFailed&) {
        asserted = true;
      }
    } while (step(grid.position.thread, block_size));
    require(!asserted, CUDA_ERROR_ASSERT);
  } while (step(grid.position.block, grid_size));
}

namespace twin {

const Position& position() { return running_grid->position; }

void* reach(const volatile void* address, size_t size, bool may_write) {
  auto target = reinterpret_cast<CUdeviceptr>(address);
  for (const auto& [variable, copy] : running_grid->variables) {
    const size_t offset = target - address_of(variable->initial_value);
    if (offset < variable->size) target = copy + offset;
  }
  std::byte* data = running_grid->window.at(target, size, may_write ? Access::kWrite : Access::kRead);
  require(target % size == 0, CUDA_ERROR_MISALIGNED_ADDRESS);
  return data;
}

void pause() {
  stop_after_fault();
  usleep(200);
}

void print(const char* format, ...) {
  std::array<char, 1024> text{};
  va_list values;
  va_start(values, format);
  vsnprintf(text.data(), text.size(), format, values);
  va_end(values);
  const std::lock_guard lock(process().lock);
  Context::State& state = running_grid->context.state;
  state.printed += text.data();
  // The buffer is circular: the oldest output is lost.
  const size_t capacity = state.limits[CU_LIMIT_PRINTF_FIFO_SIZE];
  if (state.printed.size() > capacity) state.printed.erase(0, state.printed.size() - capacity);
}

void fail_assertion(const char* condition, const char* file, int line, const char* function) {
  const std::lock_guard lock(process().lock);
  running_grid->context.state.failed_assertions +=
      file + (":" + std::to_string(line)) + ": " + function + ": block: " + dimensions_text(position().block) +
      ", thread: " + dimensions_text(position().thread) + " Assertion `" + condition + "` failed.\n";
  throw AssertionFailed{};
}

float fetch(unsigned long long texture, int index) { return fetch_texel(running_grid->window, texture, index); }

float sample(unsigned long long texture, float x, float y) {
  return sample_texture(running_grid->window, texture, x, y);
}

void write_to_surface(float value, unsigned long long surface, size_t x_bytes, size_t y) {
  memcpy(surface_element(running_grid->window, surface, x_bytes, y, sizeof(value)), &value, sizeof(value));
}

void set_conditional(unsigned long long handle, unsigned value) { set_condition_value(handle, value); }

}  // namespace twin
}  // namespace calrun::test_driver

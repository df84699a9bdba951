// A Driver API program whose kernels print and assert.

#include <unistd.h>

#include "tests/cuda/support/driver.h"
#include "tests/hardware/programs/stages.h"

namespace calrun::hardware {
namespace {

using namespace test::cuda;

void stages() {
  stage("context");
  ok(cuInit(0));
  ok(cuCtxSetCurrent(get(cuDevicePrimaryCtxRetain, get(cuDeviceGet, 0))));

  stage("printf");
  CUfunction say = get(cuModuleGetFunction, load_module("printing.fatbin"), "say");
  require_output(STDOUT_FILENO, "kernel says " + std::to_string(getpid()), [&] {
    ok(launch(say, {}, nullptr, getpid()));
    ok(cuCtxSynchronize());
  });
  report_own_context();

  stage("an assertion that holds");
  CUfunction check = get(cuModuleGetFunction, load_module("asserting.fatbin"), "check");
  ok(launch(check, {}, nullptr, 1));
  ok(cuCtxSynchronize());

  stage("an assertion that fails");
  require_output(STDERR_FILENO, "value != 0", [&] {
    ok(launch(check, {}, nullptr, 0));
    const CUresult status = cuCtxSynchronize();
    require(status == CUDA_ERROR_ASSERT, "the wait gave " + name_of(status));
  });
}

}  // namespace
}  // namespace calrun::hardware

int main() { return calrun::hardware::run_stages(calrun::hardware::stages); }

#include "shim/opencl/front.h"

#include <pthread.h>

#include <atomic>

#include "shim/core/shim_loader.h"

namespace calrun::shim::opencl {
namespace {

std::atomic<const cl_icd_dispatch*> table;
pthread_once_t loading = PTHREAD_ONCE_INIT;

void load() { table = static_cast<const cl_icd_dispatch*>(load_shim_table("calrun_opencl_table")); }

}  // namespace

const cl_icd_dispatch* dispatch_table() {
  if (const cl_icd_dispatch* loaded = table.load(std::memory_order_acquire)) return loaded;
  pthread_once(&loading, load);
  return table;
}

}  // namespace calrun::shim::opencl

// A process can checkpoint itself. Its memory stays where it is, but every other call waits until it is unlocked.

#include <unistd.h>

#include "tests/cuda/driver/calls.h"
#include "tests/cuda/driver/contexts.h"

namespace calrun::test_driver {
namespace {

CUprocessState checkpoint_state = CU_PROCESS_STATE_RUNNING;
auto& unlocked = immortal<std::condition_variable>();

void change_state(int pid, CUprocessState from, CUprocessState to) {
  require(pid == getpid(), CUDA_ERROR_NOT_SUPPORTED);
  require(checkpoint_state == from, CUDA_ERROR_ILLEGAL_STATE);
  checkpoint_state = to;
  unlocked.notify_all();
}

}  // namespace

void await_unlock() {
  while (checkpoint_state != CU_PROCESS_STATE_RUNNING) sleep_on(unlocked);
}

void cuCheckpointProcessLock(int pid, CUcheckpointLockArgs* args) {
  change_state(pid, CU_PROCESS_STATE_RUNNING, CU_PROCESS_STATE_LOCKED);
  for (unsigned waited = 0; has_unfinished_work(); ++waited) {
    if (args && args->timeoutMs != 0 && waited >= args->timeoutMs) {
      change_state(pid, CU_PROCESS_STATE_LOCKED, CU_PROCESS_STATE_RUNNING);
      fail(CUDA_ERROR_NOT_READY);
    }
    const Unlocked meanwhile;
    usleep(1000);
  }
}

void cuCheckpointProcessCheckpoint(int pid, CUcheckpointCheckpointArgs* /*args*/) {
  change_state(pid, CU_PROCESS_STATE_LOCKED, CU_PROCESS_STATE_CHECKPOINTED);
  report("checkpointed", 1);
}

void cuCheckpointProcessRestore(int pid, CUcheckpointRestoreArgs* /*args*/) {
  change_state(pid, CU_PROCESS_STATE_CHECKPOINTED, CU_PROCESS_STATE_LOCKED);
  report("checkpointed", 0);
}

void cuCheckpointProcessUnlock(int pid, CUcheckpointUnlockArgs* /*args*/) {
  change_state(pid, CU_PROCESS_STATE_LOCKED, CU_PROCESS_STATE_RUNNING);
}

}  // namespace calrun::test_driver

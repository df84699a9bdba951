// Host functions, and the operations that write a word or wait for one.

#include <unistd.h>

#include "tests/cuda/driver/memory.h"
#include "tests/cuda/driver/streams.h"

namespace calrun::test_driver {
namespace {

// One thread serves a whole context, so a callback that blocks holds up those of every stream.
void run_callback(const Context& context, const std::function<void()>& callback) {
  if (!context.active) return;
  const auto call = [&] {
    const Unlocked unlocked;
    this_thread().in_callback = true;
    callback();
  };
  await({context.state.callback_lane->push({}, call)});
}

template <typename Word>
bool wait_is_over(Word word, Word value, unsigned condition) {
  switch (condition) {
    case CU_STREAM_WAIT_VALUE_GEQ:
      return static_cast<std::make_signed_t<Word>>(word - value) >= 0;
    case CU_STREAM_WAIT_VALUE_EQ:
      return word == value;
    case CU_STREAM_WAIT_VALUE_AND:
      return (word & value) != 0;
    default:
      return static_cast<Word>(~(word | value)) != 0;
  }
}

template <typename Word>
void wait_for_word(Window& window, const Context& context, CUdeviceptr address, Word value, unsigned condition) {
  const std::atomic_ref word(*reinterpret_cast<Word*>(window.at(address, sizeof(Word), Access::kRead)));
  for (unsigned pause = 10; !wait_is_over(word.load(), value, condition) && context.fault == CUDA_SUCCESS;
       pause = std::min(pause + pause / 4, 1000U)) {
    usleep(pause);
  }
}

template <typename Word>
void write_word(Window& window, CUdeviceptr address, Word value) {
  std::atomic_ref(*reinterpret_cast<Word*>(window.at(address, sizeof(Word), Access::kWrite))).store(value);
}

void run_batch(const std::vector<CUstreamBatchMemOpParams>& items, const Context& context) {
  Window window(&context);
  for (const CUstreamBatchMemOpParams& item : items) {
    const auto& wait = item.waitValue;
    const auto& write = item.writeValue;
    if (context.fault != CUDA_SUCCESS) return;
    if (item.operation == CU_STREAM_MEM_OP_WAIT_VALUE_32) {
      wait_for_word(window, context, wait.address, wait.value, wait.flags);
    } else if (item.operation == CU_STREAM_MEM_OP_WAIT_VALUE_64) {
      wait_for_word(window, context, wait.address, wait.value64, wait.flags);
    } else if (item.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32) {
      write_word(window, write.address, write.value);
    } else if (item.operation == CU_STREAM_MEM_OP_WRITE_VALUE_64) {
      write_word(window, write.address, write.value64);
    }
  }
}

void check_word(CUdeviceptr address, size_t size) {
  require(address % size == 0 && region_holding(address, size)->kind != Region::Kind::kManaged);
}

void check_batch_item(const CUstreamBatchMemOpParams& item) {
  switch (item.operation) {
    case CU_STREAM_MEM_OP_WAIT_VALUE_32:
    case CU_STREAM_MEM_OP_WAIT_VALUE_64:
      require(!(item.waitValue.flags & CU_STREAM_WAIT_VALUE_FLUSH), CUDA_ERROR_NOT_SUPPORTED);
      require(item.waitValue.flags <= CU_STREAM_WAIT_VALUE_NOR);
      return check_word(item.waitValue.address, item.operation == CU_STREAM_MEM_OP_WAIT_VALUE_32 ? 4 : 8);
    case CU_STREAM_MEM_OP_WRITE_VALUE_32:
    case CU_STREAM_MEM_OP_WRITE_VALUE_64:
      require_flags(item.writeValue.flags, CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER);
      return check_word(item.writeValue.address, item.operation == CU_STREAM_MEM_OP_WRITE_VALUE_32 ? 4 : 8);
    case CU_STREAM_MEM_OP_BARRIER:
      return require_flags(item.memoryBarrier.flags, CU_STREAM_MEMORY_BARRIER_TYPE_GPU);
    case CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES:
      fail(CUDA_ERROR_NOT_SUPPORTED);
  }
  fail(CUDA_ERROR_INVALID_VALUE);
}

void submit_word_operation(CUstream handle, CUstreamBatchMemOpType type, CUdeviceptr address, cuuint64_t value,
                           unsigned flags) {
  // Waits and writes have the same layout.
  CUstreamBatchMemOpParams item{};
  item.waitValue = {.operation = type, .address = address, .value64 = value, .flags = flags, .alias = 0};
  const auto stream = use_stream(handle);
  stream->submit(batch_operation(&item, 1, *stream->owner));
}

}  // namespace

Operation host_operation(CUhostFn function, void* data) {
  require(function);
  Operation operation(CU_GRAPH_NODE_TYPE_HOST);
  operation.parameters.host = {function, data};
  operation.run = [function, data](Context& context) { run_callback(context, [&] { function(data); }); };
  return operation;
}

Operation batch_operation(const CUstreamBatchMemOpParams* items, unsigned count, Context& context) {
  require(items && count > 0 && count < 256);
  std::for_each(items, items + count, check_batch_item);
  const auto batch = std::make_shared<std::vector<CUstreamBatchMemOpParams>>(items, items + count);
  Operation operation(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, &context);
  operation.parameters.memOp = {context.handle(), count, batch->data(), 0};
  operation.run = [&context, batch](Context&) { run_batch(*batch, context); };
  return operation;
}

void cuLaunchHostFunc(CUstream handle, CUhostFn function, void* data) {
  use_stream(handle)->submit(host_operation(function, data));
}

void cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void* data, unsigned flags) {
  const auto stream = use_stream(handle);
  require(callback && flags == 0);
  forbid_capture_of(*stream);
  stream->enqueue_even_after_fault([context = stream->owner, handle, callback, data] {
    run_callback(*context, [&] { callback(handle, context->fault, data); });
  });
}

void cuStreamBatchMemOp_v2(CUstream handle, unsigned count, CUstreamBatchMemOpParams* items, unsigned flags) {
  const auto stream = use_stream(handle);
  require(flags == 0);
  stream->submit(batch_operation(items, count, *stream->owner));
}

void cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  submit_word_operation(stream, CU_STREAM_MEM_OP_WAIT_VALUE_32, address, value, flags);
}

void cuStreamWaitValue64_v2(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  submit_word_operation(stream, CU_STREAM_MEM_OP_WAIT_VALUE_64, address, value, flags);
}

void cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  submit_word_operation(stream, CU_STREAM_MEM_OP_WRITE_VALUE_32, address, value, flags);
}

void cuStreamWriteValue64_v2(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  submit_word_operation(stream, CU_STREAM_MEM_OP_WRITE_VALUE_64, address, value, flags);
}

}  // namespace calrun::test_driver

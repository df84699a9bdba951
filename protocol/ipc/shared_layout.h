#pragma once

// The memory that one client shares with its worker, and who may write each field.
//
//   SessionLayout
//   ├─ ring         commands, client to worker
//   ├─ host_copies  completions after which the client has data to move
//   ├─ callbacks    completions after which the client calls the application
//   ├─ deferred     the first error of a posted command
//   ├─ lifeline     whether the session has ended
//   └─ words        completions, worker to client
//
// A completion word tells of one call or command:
//
//   kPending ── the client sleeps ──▶ kAwaited
//       └───── the worker signals its token ──┴─▶ kDone ── the client reuses it ──▶ kPending
//
// Replies and bulk data are in staging segments, which the client creates and attaches as it needs them.
// The client can write all of it at any time, so the worker checks whatever it reads, after copying it out.

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace calrun {

inline constexpr size_t kCacheLine = 64;
inline constexpr size_t kRingBytes = size_t{256} << 10;
// Larger payloads travel in staging.
inline constexpr size_t kMaxInlineBytes = size_t{32} << 10;
inline constexpr uint32_t kCompletionWords = 1U << 20;

// Where one thread sleeps. The sleeper sets the word, and whoever wakes it clears it.
struct Doorbell {
  std::atomic<uint32_t> sleeping;
};

struct RingLayout {
  alignas(kCacheLine) std::atomic<uint64_t> written;  // Client: bytes ever published.
  std::atomic<uint64_t> resumed;  // Client: the bytes before this that were not written are skipped.
  alignas(kCacheLine) std::atomic<uint64_t> consumed;  // Worker: bytes ever copied out.
  alignas(kCacheLine) Doorbell has_commands;           // The worker sleeps here.
  alignas(kCacheLine) Doorbell has_room;               // The client sleeps here.
  alignas(kCacheLine) std::array<std::byte, kRingBytes> bytes;
};

// Completes once. The client resets it only after it has seen kDone.
struct CompletionWord {
  enum State : uint32_t { kPending, kAwaited, kDone };
  std::atomic<uint32_t> state;       // Client: kPending, and kAwaited before it sleeps. Worker: kDone.
  std::atomic<int32_t> status;       // Worker: the API's code.
  std::atomic<uint32_t> next;        // Worker: the word below this one in a CompletionQueueLayout, or 0.
  std::atomic<uint32_t> reply_size;  // Worker: bytes in the reply to a waited call.
};

// A stack threaded through the completion words, so it cannot overflow and the worker never waits for the client.
struct alignas(kCacheLine) CompletionQueueLayout {
  std::atomic<uint32_t> top;  // The worker pushes; the client takes the whole stack.
  Doorbell bell;              // A helper thread of the client sleeps here.
};

struct alignas(uint64_t) DeferredError {
  int32_t status;  // 0 if there is none.
  uint32_t op;
};

struct SessionLayout {
  static constexpr uint32_t kCut = 1U << 30;

  RingLayout ring;
  CompletionQueueLayout host_copies;
  CompletionQueueLayout callbacks;
  alignas(kCacheLine) std::atomic<DeferredError> deferred;  // The worker sets it if clear; the client clears it.
  alignas(kCacheLine) std::atomic<uint32_t> lifeline;       // The worker, or at its death the kernel, sets kCut.
  std::atomic<bool>
      shares_output;  // Worker: launches that may print can meet another client's, and are not to be posted.
  std::atomic<bool> shares_engines;  // Worker: other clients have queues too, which a stop in this one's can hold up.
  std::atomic<bool> has_text;        // Worker: kTakeText has something.
  std::atomic<bool>
      is_paused;               // Worker: it takes no commands because the client is suspended, or at its compute limit.
  std::atomic<bool> has_copy;  // Worker: if it dies, another may take over.
  std::atomic<bool> has_memory_limit;    // Worker: `calrun --set` can change that.
  std::atomic<uint32_t> awaited_leases;  // Worker: kernels that wait for the output router.
  std::atomic<uint64_t> numa_nodes;      // Worker: a bit for each node that is known to have a device in use.
  alignas(kCacheLine) std::array<CompletionWord, kCompletionWords> words;  // Word 0 is never used.
};

static_assert(std::atomic<uint64_t>::is_always_lock_free && sizeof(DeferredError) == sizeof(uint64_t));

}  // namespace calrun

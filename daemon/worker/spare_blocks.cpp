#include "daemon/worker/spare_blocks.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <string_view>
#include <utility>

#include "protocol/shared_layout.h"

namespace calrun::worker::spare_blocks {
namespace {

// What a block holds while it is kept.
struct Spare {
  Spare* next;
  // In the first block of a shared batch.
  Spare* next_batch;
  // Shows that it is kept.
  uintptr_t mark;
};

uintptr_t mark_of(const void* block) { return reinterpret_cast<uintptr_t>(block) ^ 0xa5c3'96e1'5a3c'691e; }

// Blocks of one kind can stand in for each other. The sizes are glibc's: 24, 40, 56 and so on.
constexpr size_t kStep = 16;
constexpr size_t kind_of(size_t steps, bool is_aligned) { return 2 * steps + (is_aligned ? 1 : 0); }
constexpr size_t size_of(size_t kind) { return sizeof(Spare) + kind / 2 * kStep; }
constexpr size_t kKinds = kind_of((kLargest - sizeof(Spare)) / kStep, true) + 1;
static_assert(size_of(kKinds - 1) == kLargest);

// Each thread may sit on a batch of every kind, so they are small.
constexpr auto kBatchCounts = [] {
  std::array<uint8_t, kKinds> counts{};
  for (size_t kind = 0; kind < kKinds; ++kind) counts[kind] = std::min<size_t>(4096 / size_of(kind), 32);
  return counts;
}();

void (*give_to_heap)(void*) = nullptr;

void release_batch(Spare* batch) {
  while (batch != nullptr) {
    batch->mark = 0;
    give_to_heap(std::exchange(batch, batch->next));
  }
}

// Full batches, on their way from one thread to another. A thread that finds a shelf in use turns to the heap.
class Shelves {
 public:
  void put(size_t kind, Spare* batch) {
    Shelf& shelf = shelves_[kind];
    if (!shelf.try_lock()) return release_batch(batch);
    batch->next_batch = shelf.top.load(std::memory_order_relaxed);
    const size_t total = bytes_.fetch_add(bytes_in_batch(kind), std::memory_order_relaxed);
    shelf.unlock_with(batch);
    // All of them, or kinds that nobody wants any more would keep the room.
    if (total > kMostSharedBytes) release_all();
  }

  Spare* take(size_t kind) {
    Shelf& shelf = shelves_[kind];
    if (shelf.top.load(std::memory_order_relaxed) == nullptr || !shelf.try_lock()) return nullptr;
    Spare* batch = shelf.top.load(std::memory_order_relaxed);
    shelf.unlock_with(batch != nullptr ? batch->next_batch : nullptr);
    if (batch != nullptr) bytes_.fetch_sub(bytes_in_batch(kind), std::memory_order_relaxed);
    return batch;
  }

  void release_all() {
    for (size_t kind = 0; kind < kKinds; ++kind) {
      while (Spare* batch = take(kind)) release_batch(batch);
    }
  }

 private:
  struct alignas(kCacheLine) Shelf {
    bool try_lock() { return !is_locked.exchange(true, std::memory_order_acquire); }
    void unlock_with(Spare* new_top) {
      top.store(new_top, std::memory_order_relaxed);
      is_locked.store(false, std::memory_order_release);  // Pairs with try_lock().
    }

    std::atomic<bool> is_locked{false};
    std::atomic<Spare*> top{nullptr};
  };

  static size_t bytes_in_batch(size_t kind) { return kBatchCounts[kind] * size_of(kind); }

  std::array<Shelf, kKinds> shelves_{};
  std::atomic<size_t> bytes_{0};
};

// What one thread has at hand: at most a batch of each kind.
struct Hand {
  enum class State { kUnused, kOpen, kClosed };

  State state = State::kUnused;
  std::array<uint8_t, kKinds> counts{};
  std::array<Spare*, kKinds> firsts{};
};

constinit Shelves shelves;
// Its destructor is behind a key, because registering one of C++'s would allocate.
[[gnu::tls_model("initial-exec")]] constinit thread_local Hand hand;
pthread_key_t hand_key;

void close_hand(void* /*unused*/) {
  hand.state = Hand::State::kClosed;
  for (Spare*& first : hand.firsts) release_batch(std::exchange(first, nullptr));
}

[[gnu::noinline]] Spare* refill(size_t kind) {
  if (hand.state == Hand::State::kUnused && give_to_heap != nullptr) {
    hand.state = Hand::State::kClosed;
    if (pthread_setspecific(hand_key, &hand) == 0) hand.state = Hand::State::kOpen;
  }
  Spare* batch = hand.state == Hand::State::kOpen ? shelves.take(kind) : nullptr;
  if (batch != nullptr) hand.counts[kind] = kBatchCounts[kind];
  return batch;
}

[[noreturn]] void abort_at_second_free() {
  constexpr std::string_view kText = "calrun: a block of the worker's memory was freed twice\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kText.data(), kText.size());
  std::abort();
}

}  // namespace

void start(void (*release)(void*)) {
  if (give_to_heap == nullptr && pthread_key_create(&hand_key, close_hand) == 0) give_to_heap = release;
}

void* take(size_t size, bool is_aligned) {
  if (size > kLargest) return nullptr;
  const size_t kind = kind_of((std::max(size, sizeof(Spare)) - sizeof(Spare) + kStep - 1) / kStep, is_aligned);
  Spare* spare = hand.firsts[kind];
  if (spare == nullptr && (spare = refill(kind)) == nullptr) return nullptr;
  hand.firsts[kind] = spare->next;
  --hand.counts[kind];
  // The core that freed it still has it.
  __builtin_prefetch(spare->next, 1);
  spare->mark = 0;
  return spare;
}

bool keep(void* block, size_t usable_size) {
  if (usable_size < sizeof(Spare) || usable_size > kLargest) return false;
  if (static_cast<const Spare*>(block)->mark == mark_of(block)) abort_at_second_free();
  if (hand.state != Hand::State::kOpen) return false;
  const size_t kind =
      kind_of((usable_size - sizeof(Spare)) / kStep, reinterpret_cast<uintptr_t>(block) % kAlignment == 0);
  if (hand.counts[kind] == kBatchCounts[kind]) {
    hand.counts[kind] = 0;
    shelves.put(kind, std::exchange(hand.firsts[kind], nullptr));
  }
  hand.firsts[kind] = new (block) Spare{hand.firsts[kind], nullptr, mark_of(block)};
  ++hand.counts[kind];
  return true;
}

void release_shared() { shelves.release_all(); }

}  // namespace calrun::worker::spare_blocks

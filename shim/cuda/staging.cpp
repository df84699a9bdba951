#include "shim/cuda/staging.h"

#include <deque>

#include "shim/core/per_process.h"
#include "shim/cuda/capture.h"
#include "shim/cuda/host_functions.h"
#include "shim/cuda/host_memory.h"

namespace calrun::shim::cuda {
namespace {

// Enough for the shim's copy of one piece to overlap the device's of others.
constexpr size_t kPiecesInFlight = 4;

struct InFlight {
  Block block;
  Completion done;
  HostRegion host;
};

// Staging that the device has yet to read, though the calls have returned.
struct Uploads {
  void keep(InFlight upload) {
    const std::lock_guard lock(mutex);
    // Streams finish in any order. Looking at all only when they have doubled keeps the cost constant for each.
    if (pending.size() > next_sweep) {
      std::erase_if(pending, [&](const auto& earlier) {
        const bool is_done = earlier.done.is_done();
        if (is_done) bytes -= earlier.block.ref().size;
        return is_done;
      });
      next_sweep = 2 * pending.size();
    }
    bytes += upload.block.ref().size;
    pending.push_back(std::move(upload));
  }

  // A bare driver also makes a pageable copy wait once its own staging is full.
  void make_room() {
    constexpr size_t kMostBytes = size_t{256} << 20;
    for (std::unique_lock lock(mutex); bytes > kMostBytes; lock.lock()) {
      const InFlight oldest = std::move(pending.front());
      pending.pop_front();
      bytes -= oldest.block.ref().size;
      lock.unlock();
      Client::get().connection.await(oldest.done);
    }
  }

  std::mutex mutex;
  std::deque<InFlight> pending;
  size_t bytes = 0;
  size_t next_sweep = 0;
};

// Staging may not be used again while a queued copy names it, also if a later piece fails.
class Window {
 public:
  Window() = default;
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;
  ~Window() {
    for (InFlight& piece : pieces) per_process<Uploads>().keep(std::move(piece));
  }

  std::deque<InFlight> pieces;
};

InFlight& send(Window& window, CUstream stream, const Piece& piece, Block block, Wait wait) {
  piece.enqueue(number_of(block.data()));
  return window.pieces.emplace_back(
      InFlight{std::move(block), Client::get().watch(wait, Thread::get().resolve(stream)), piece.host});
}

// A graph may run twice at once, so there each piece has its own staging. A stream's pieces take turns in one block.
void copy_in_stream(CUstream stream, const std::vector<Piece>& pieces, bool is_upload) {
  const bool is_captured = is_capturing(stream);
  HostFunctions& functions = HostFunctions::get();
  std::shared_ptr<Block> block;
  for (const Piece& piece : pieces) {
    const HostRegion host = piece.host;
    if (is_upload && block && !is_captured && block->ref().size < host.size())
      functions.enqueue(stream, {[block](CUresult) {}});
    if (!block || is_captured || block->ref().size < host.size())
      block = std::make_shared<Block>(HostMemory::get().stage(host.size()));
    if (is_upload) functions.enqueue(stream, {[block, host](CUresult) { host.pack(block->data(), 0, host.size()); }});
    piece.enqueue(number_of(block->data()));
    if (!is_upload)
      functions.enqueue(stream, {[block, host](CUresult) { host.unpack(block->data(), 0, host.size()); }});
  }
  // Holds the staging until the device has read it.
  if (is_upload && !is_captured) functions.enqueue(stream, {[block](CUresult) {}});
}

}  // namespace

void upload(CUstream stream, const std::vector<Piece>& pieces, Timing timing) {
  if (timing == Timing::kInStream) return copy_in_stream(stream, pieces, true);
  per_process<Uploads>().make_room();
  Window window;
  for (const Piece& piece : pieces) {
    if (window.pieces.size() == kPiecesInFlight) {
      check(Client::get().await(window.pieces.front().done));
      window.pieces.pop_front();
    }
    Block block = HostMemory::get().stage(piece.host.size());
    piece.host.pack(block.data(), 0, piece.host.size());
    send(window, stream, piece, std::move(block), pieces.size() > kPiecesInFlight ? Wait::kPiece : Wait::kStaging);
  }
}

void download(CUstream stream, const std::vector<Piece>& pieces, Timing timing) {
  if (timing == Timing::kInStream) return copy_in_stream(stream, pieces, false);
  size_t whole = 0;
  for (const Piece& piece : pieces) whole += piece.host.size();
  Window window;
  for (auto next = pieces.begin(); next != pieces.end() || !window.pieces.empty(); window.pieces.pop_front()) {
    for (; next != pieces.end() && window.pieces.size() < kPiecesInFlight; ++next) {
      send(window, stream, *next, HostMemory::get().stage(next->host.size()), Wait::kPiece);
    }
    const InFlight& oldest = window.pieces.front();
    check(Client::get().await(oldest.done));
    oldest.host.unpack(oldest.block.data(), 0, oldest.host.size(), whole);
  }
}

}  // namespace calrun::shim::cuda

#pragma once

// What travels in the ring, whatever the API.

#include <bit>
#include <cstdint>
#include <string_view>

namespace calrun {

enum class Api : uint8_t { kCore, kOpenCl, kCuda, kLevelZero, kCount };

// As on the command line and in the status.
constexpr std::string_view name_of(Api api) {
  return api == Api::kCuda ? "cuda" : api == Api::kLevelZero ? "l0" : "ocl";
}

// As in sentences.
constexpr std::string_view title_of(Api api) {
  return api == Api::kCuda ? "CUDA" : api == Api::kLevelZero ? "Level Zero" : "OpenCL";
}

enum class CoreOp : uint16_t {
  kAttachSegment,   // uint64_t segment; its descriptor is already in the socket
  kDetachSegment,   // uint64_t segment
  kFetchReply,      // uint64_t word of the call whose reply did not fit
  kDescribeDriver,  // uint64_t 0 -> text that tells the driver from any other, and is empty if there is none
};

// The status of a call that the service could not carry out. Any reply is the text of why. No API uses this value.
inline constexpr int32_t kServiceFailure = INT32_MIN;
// A client's terms cannot be met, for now or for good. The reply is the text of why.
inline constexpr int32_t kNoDeviceYet = INT32_MIN + 1;
inline constexpr int32_t kNoDevice = INT32_MIN + 2;

// An object, as named by the client that created it. Index 0 is the null handle.
struct Name {
  uint32_t index = 0;
  uint32_t generation = 0;

  explicit operator bool() const { return index != 0; }
  bool operator==(const Name&) const = default;
  uint64_t bits() const { return std::bit_cast<uint64_t>(*this); }
};

// Bytes in a staging segment. Segment 0 means none.
struct BlockRef {
  uint64_t segment = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// What the worker does besides completing the word.
enum class Notice : uint32_t {
  kNone,
  kQuietChore,   // List it; the client looks when it next synchronises.
  kUrgentChore,  // List it and wake the client's transfer thread.
  kCallback,     // List it and wake the client's callback thread.
};

// A completion that the worker owes the client. It pays every ticket exactly once, also when the command fails.
struct Ticket {
  uint32_t word = 0;
  Notice notice = Notice::kNone;

  explicit operator bool() const { return word != 0; }
};

struct ReplyAddress {
  Ticket ticket;
  BlockRef block;
};

// Followed by a ReplyAddress if kWaited, and then by the payload, or a BlockRef to it if kStaged.
struct CommandHeader {
  enum Flags : uint8_t { kWaited = 1, kStaged = 2, kFollowsWait = 4 };
  uint32_t size;  // Of all that follows.
  Api api;
  uint8_t flags;
  uint16_t op;
};

}  // namespace calrun

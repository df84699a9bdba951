#pragma once

// What travels in the ring, whatever the API.

#include <cstdint>
#include "protocol/config/api.h"

namespace calrun {

enum class CoreOp : uint16_t {
  kAttachSegment,   // uint64_t segment; its descriptor is already in the socket
  kDetachSegment,   // uint64_t segment
  kLendFile,        // uint64_t id for a later command to name; its descriptor is already in the socket
  kFetchReply,      // uint64_t word of the call whose reply did not fit
  kDescribeDriver,  // uint64_t 0 -> text that tells the driver from any other, and is empty if there is none
  kTakeText,        // uint64_t 0 -> an array for each TextKind
};

// The status of a call that the service could not carry out. Any reply is the text of why. No API uses this value.
inline constexpr int32_t kServiceFailure = INT32_MIN;
// A client's policy cannot be met, for now or for good. The reply is the text of why.
inline constexpr int32_t kNoDeviceYet = INT32_MIN + 1;
inline constexpr int32_t kNoDevice = INT32_MIN + 2;

// Success, which says nothing of the next call like it: that one must not be posted.
inline constexpr int32_t kUnvalidated = INT32_MIN + 3;

// What a worker has for a client to show.
enum TextKind : size_t { kDriverLog, kKernelOutput, kKernelErrors, kRemarks, kTextKinds };

// Bytes in a staging segment. Segment 0 means none.
struct BlockRef {
  uint64_t segment = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

// The completion queue that the worker puts the word in, besides completing it.
enum class Queueing : uint32_t {
  kNone,
  kHostCopy,        // The client looks when it next synchronises.
  kUrgentHostCopy,  // Also wake the client's transfer thread.
  kCallback,        // Also wake the client's callback thread.
};

// A completion token, as it travels. The worker signals each exactly once, also when its command fails.
struct Token {
  uint32_t word = 0;
  Queueing queueing = Queueing::kNone;

  explicit operator bool() const { return word != 0; }
};

struct ReplyAddress {
  Token token;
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

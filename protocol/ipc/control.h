#pragma once

// Messages on the Unix sockets between launcher, shim, supervisor and worker.
//
// Each is one packet: the magic "CALRUN\0\0", the sender's version in 56 bytes, a 64-bit kind, and a payload. The
// first two fields never change, so that any two versions can name each other when they refuse to talk.

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "protocol/base/descriptor.h"
#include "protocol/config/api.h"
#include "protocol/config/client_policy.h"
#include "protocol/config/environment.h"
#include "protocol/config/process_traits.h"
#include "protocol/ipc/commands.h"
#include "protocol/ipc/waiting.h"
#include "protocol/ipc/wire.h"

namespace calrun {

// A hash of what is on the wire. Builds understand each other if theirs are equal, whatever their releases.
extern const char* const kWireHash;
extern const char* const kRelease;
// Both, as "RELEASE+HASH".
extern const char* const kProtocolVersion;

enum class MessageKind : uint64_t {
  // To the supervisor
  kHello,     // A Hello. The worker answers, with the session's memory attached. A direct client gets the policy page,
              // with its slot, the pipe directory of MPS if it asked for that, and why there is none.
  kHold,      // Text: a workload's id. Stay while the sender or that workload lives.
  kStatus,    // Answered with a file that has the status as JSON text.
  kQuit,      // Whether to stop at once. Answered, and then closed when the service ends.
  kEvict,     // A client's pid. Answered when what it held is released, or else with the text of a warning.
  kUsage,     // Text: a workload's id. Answered with the bytes that it holds, and its PolicyChange.
  kProbe,     // An API, its driver's path, whether the asker waits for room, and variables. calrun-probe answers.
  kSelfTest,  // A driver's identity, its API, and the asker's traits and variables. Answered with what failed, or an
              // empty text.
  kSuspend,   // A client's pid. Answered at once, and again when it is done, with the text of a remark.
  kResume,    // Likewise.
  kSet,       // A pid and a PolicyChange.
              // To whoever asked
  kAccepted,
  kRefused,  // Text: why. Also sent later, when a client loses its worker.
  // To a worker
  kAdopt,     // The client's slot, with its socket attached.
  kCopyFile,  // Before kAdopt, for a client that has lost its worker. Also from a worker. A slot and a CopyFile, with
              // the file attached.
  kSegment,   // From a client, with a staging segment attached.
  kWaiting,   // From a client: a WaitReport.
  // From a worker, which also sends kRefused with a slot before the text
  kReleased,   // A slot whose session has ended.
  kCopyState,  // A slot and a CopyState.
               // To a launcher that traces
  kCallLog,    // With a CallLog attached.
};

// The files of a client's copy, from which another worker can rebuild it. Any other number is a segment's.
enum CopyFile : uint64_t { kSessionFile = UINT64_MAX - 2, kHostFile, kStateFile };

enum class CopyState : uint64_t {
  // There is none, or the client has gone on since.
  kNone,
  kWhole,
  // And all kernels that were running meanwhile have ended without a fault.
  kSound
};

struct WaitSubject {
  enum Kind : uint32_t { kNothing, kDevice, kReply, kRoomInRing };
  Kind kind = kNothing;
  // For kReply, the API's command, if it is one.
  int32_t op = -1;
};

// A client's oldest long wait.
struct WaitReport {
  WaitSubject subject;
  int64_t milliseconds = 0;
};

struct Message {
  MessageKind kind{};
  std::vector<std::byte> payload;
  Descriptor attachment;

  std::string text() const { return std::string(Reader(payload).get_text()); }
};

// To the end of the payload.
void put_variables(Writer& writer, const Environment& variables);
Environment get_variables(Reader& reader);

// What chooses a client's worker.
struct WorkerKey {
  Api api{};
  std::string group;
  Environment driver_settings;
  ProcessTraits traits = {};

  bool operator==(const WorkerKey&) const = default;
};

struct Hello {
  WorkerKey key;
  ClientPolicy client_policy;
  std::string workload;
  // For its route.
  std::string reason = {};
  bool wants_mps = false;

  bool operator==(const Hello&) const = default;
  void encode(Writer& writer) const;
  static Hello decode(Bytes payload);
};

struct VersionMismatch : Error {
  explicit VersionMismatch(const std::string& version);
  std::string peer_version;
};

// These never block and never raise SIGPIPE. False if the peer has gone or does not read.
bool send_message(int socket, MessageKind kind, Bytes payload = {}, int attachment = -1);
bool send_text(int socket, MessageKind kind, std::string_view text);

// Waits for room in the socket.
bool send_surely(int socket, MessageKind kind, Bytes payload, int attachment = -1);

// Whether a message or a hang-up is there to be read.
bool wait_readable(int socket, Timeout timeout);
// Empty if the peer has gone or sent nothing. Throws VersionMismatch or ProtocolError.
std::optional<Message> receive_message(int socket);

// 0 if it is in another pid namespace.
pid_t peer_of(int socket);
bool is_same_user(int socket);
// Throws Error if the peer belongs to another user.
void check_peer(int socket);

// Sends a request to the service at the other end, and returns its kAccepted, or nothing if it hung up first.
// Throws Error, with advice, if the service refuses, is of another version or user, or stays silent.
std::optional<Message> ask_service(int socket, const std::string& path, MessageKind kind, Bytes payload = {});

}  // namespace calrun

#include "protocol/ipc/control.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "protocol/base/text.h"

namespace calrun {
namespace {

constexpr std::array<char, 8> kMagic = {'C', 'A', 'L', 'R', 'U', 'N'};
constexpr std::chrono::seconds kAnswerTime{15};

struct Header {
  std::array<char, 8> magic;
  std::array<char, 56> version;
  MessageKind kind;
};

struct alignas(cmsghdr) AttachmentSpace {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

msghdr packet_of(std::array<iovec, 2>& parts, AttachmentSpace* space) {
  msghdr packet{};
  packet.msg_iov = parts.data();
  packet.msg_iovlen = parts.size();
  if (space != nullptr) {
    packet.msg_control = space->bytes.data();
    // No room for a second descriptor: the kernel closes any that a peer adds.
    packet.msg_controllen = CMSG_LEN(sizeof(int));
  }
  return packet;
}

Descriptor attachment_of(msghdr& packet) {
  const cmsghdr* control = CMSG_FIRSTHDR(&packet);
  if (control == nullptr || control->cmsg_type != SCM_RIGHTS || control->cmsg_len < CMSG_LEN(sizeof(int))) return {};
  int number = -1;
  std::memcpy(&number, CMSG_DATA(control), sizeof number);
  return Descriptor(number);
}

ucred credentials_of(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) throw_errno("cannot identify the peer");
  return peer;
}

}  // namespace

void put_variables(Writer& writer, const Environment& variables) {
  for (const auto& [name, value] : variables) {
    writer.put_array(name);
    writer.put_array(value);
  }
}

Environment get_variables(Reader& reader) {
  Environment variables;
  while (!reader.empty()) {
    const std::string name(reader.get_text());
    variables[name] = reader.get_text();
  }
  return variables;
}

void Hello::encode(Writer& writer) const {
  writer.put(key.api);
  writer.put_array(key.group);
  writer.put(key.traits);
  writer.put(client_policy);
  writer.put_array(workload);
  writer.put_array(reason);
  writer.put(static_cast<uint8_t>(wants_mps));
  put_variables(writer, key.driver_settings);
}

Hello Hello::decode(Bytes payload) {
  Reader reader(payload);
  Hello hello;
  hello.key.api = reader.get<Api>();
  descriptor_of(hello.key.api);
  hello.key.group = reader.get_text();
  hello.key.traits = reader.get<ProcessTraits>();
  const ClientPolicy& client_policy = hello.client_policy = reader.get<ClientPolicy>();
  const auto is_up_to = [](double value, double most) { return value >= 0 && value <= most; };
  if (!is_up_to(client_policy.memory_limit.percent, 100) || !is_up_to(client_policy.host_memory.percent, 100) ||
      !is_up_to(client_policy.compute_limit, 1) || !is_up_to(client_policy.suspend_after, 1e9) ||
      !is_up_to(client_policy.copy_after, 1e9) || client_policy.priority > Priority::kHigh ||
      client_policy.use_gpu > UseGpu::kWait || client_policy.devices > DeviceChoice::kListed ||
      (client_policy.route != Route::kShared && client_policy.route != Route::kDirect))
    throw ProtocolError("unknown policy");
  hello.workload = reader.get_text();
  hello.reason = reader.get_text();
  hello.wants_mps = reader.get<uint8_t>() != 0;
  hello.key.driver_settings = get_variables(reader);
  return hello;
}

VersionMismatch::VersionMismatch(const std::string& version)
    : Error(text("it is calrun {}, and this is {}", version, kProtocolVersion)), peer_version(version) {}

bool send_message(int socket, MessageKind kind, Bytes payload, int attachment) {
  Header header{kMagic, {}, kind};
  std::string_view(kProtocolVersion).copy(header.version.data(), header.version.size());
  std::array<iovec, 2> parts{{{&header, sizeof header}, {const_cast<std::byte*>(payload.data()), payload.size()}}};
  AttachmentSpace space;
  msghdr packet = packet_of(parts, attachment >= 0 ? &space : nullptr);
  if (cmsghdr* control = CMSG_FIRSTHDR(&packet)) {
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof attachment);
    std::memcpy(CMSG_DATA(control), &attachment, sizeof attachment);
  }
  return sendmsg(socket, &packet, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0;
}

bool send_text(int socket, MessageKind kind, std::string_view text) {
  Writer payload;
  payload.put_array(text);
  return send_message(socket, kind, payload.bytes());
}

bool send_surely(int socket, MessageKind kind, Bytes payload, int attachment) {
  for (pollfd room{socket, POLLOUT, 0}; !send_message(socket, kind, payload, attachment); poll(&room, 1, -1)) {
    if (errno != EAGAIN) return false;
  }
  return true;
}

bool wait_readable(int socket, Timeout timeout) {
  const Clock::time_point start = Clock::now();
  pollfd watched{socket, POLLIN, 0};
  for (;;) {
    const auto left = std::chrono::duration_cast<std::chrono::milliseconds>(
        timeout - std::chrono::duration_cast<Timeout>(Clock::now() - start));
    const int ready = poll(&watched, 1, timeout == kForever ? -1 : static_cast<int>(std::max(left.count(), 0L)));
    if (ready >= 0 || errno != EINTR) return ready != 0;
  }
}

std::optional<Message> receive_message(int socket) {
  const auto peek = [&] { return recv(socket, nullptr, 0, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT); };
  ssize_t size = peek();
  // A peer that closed without reading our request leaves this error in front of its last words.
  if (size < 0 && errno == ECONNRESET) size = peek();
  if (size <= 0) return std::nullopt;

  Header header{};
  Message message;
  message.payload.resize(std::max(static_cast<size_t>(size), sizeof header) - sizeof header);
  std::array<iovec, 2> parts{{{&header, sizeof header}, {message.payload.data(), message.payload.size()}}};
  AttachmentSpace space;
  msghdr packet = packet_of(parts, &space);
  const ssize_t received = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  if (received <= 0) return std::nullopt;
  message.attachment = attachment_of(packet);

  if (static_cast<size_t>(received) < sizeof header || header.magic != kMagic) {
    throw ProtocolError("it does not speak calrun's protocol");
  }
  const std::string version(header.version.data(), strnlen(header.version.data(), header.version.size()));
  if (version.substr(version.find('+') + 1) != kWireHash) throw VersionMismatch(version);
  message.kind = header.kind;
  return message;
}

pid_t peer_of(int socket) { return credentials_of(socket).pid; }

bool is_same_user(int socket) { return credentials_of(socket).uid == geteuid(); }

void check_peer(int socket) {
  const uid_t user = credentials_of(socket).uid;
  if (user != geteuid()) throw Error(text("a service serves one user, and user {} is not user {}", user, geteuid()));
}

std::optional<Message> ask_service(int socket, const std::string& path, MessageKind kind, Bytes payload) {
  std::optional<Message> answer;
  try {
    check_peer(socket);
    // If the service has hung up, its reason may still be there to read.
    if (!send_message(socket, kind, payload) && errno != EPIPE && errno != ECONNRESET) throw_errno("cannot write");
    if (!wait_readable(socket, kAnswerTime)) {
      throw Error(text("no answer in {} s; resume or restart it", kAnswerTime.count()));
    }
    answer = receive_message(socket);
    if (answer && answer->kind != MessageKind::kAccepted) throw Error("it refuses: " + answer->text());
  } catch (const VersionMismatch& mismatch) {
    throw Error(text("cannot use the service at {}: {}; stop it with its own `calrun -q` and start this version", path,
                     mismatch.what()));
  } catch (const Error& error) {
    throw Error(text("cannot use the service at {}: {}", path, error.what()));
  }
  return answer;
}

}  // namespace calrun

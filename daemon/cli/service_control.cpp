#include "daemon/cli/service_control.h"

#include <nlohmann/json.hpp>

#include "protocol/base/log.h"
#include "protocol/ipc/control.h"
#include "protocol/ipc/endpoint.h"
#include "protocol/ipc/shared_memory.h"
#include "protocol/ipc/start_lock.h"

namespace calrun::cli {
namespace {

using nlohmann::json;

struct Answer {
  Descriptor socket;
  Message message;
};

// A job's own service is not the one that a shell outside the job asks by default.
std::string describe_others(const std::string& path) {
  std::vector<std::string> others = on_demand_sockets_beside(path);
  std::erase_if(others, std::not_fn(is_listened_at));
  return others.empty() ? "" : text("; to ask a job's service, set {} to {}", kSocketVariable, join(others, " or "));
}

Answer ask(const std::string& path, MessageKind kind, Bytes payload = {}) {
  Descriptor socket = connect_to(path);
  std::optional<Message> message = socket ? ask_service(socket.get(), path, kind, payload) : std::nullopt;
  if (!message) throw Error(text("no service runs at {}{}", path, describe_others(path)));
  return {std::move(socket), std::move(*message)};
}

}  // namespace

void quit_service(const std::string& socket_path, bool at_once) {
  const Answer answer = ask(socket_path, MessageKind::kQuit, bytes_of(uint64_t{at_once ? 1U : 0U}));
  if (!wait_readable(answer.socket.get(), at_once ? kForever : std::chrono::seconds(2))) {
    log::warning("waiting for the service's clients to finish; `calrun -q --force` stops it now");
    wait_readable(answer.socket.get(), kForever);
  }
}

void evict_client(const std::string& socket_path, int process) {
  Writer request;
  request.put(process);
  const std::string warning = ask(socket_path, MessageKind::kEvict, request.bytes()).message.text();
  if (!warning.empty()) log::warning("{}", warning);
}

void order_client(const std::string& socket_path, MessageKind order, int process) {
  const Answer answer = ask(socket_path, order, bytes_of(int64_t{process}));
  wait_readable(answer.socket.get(), kForever);
  const std::optional<Message> outcome = receive_message(answer.socket.get());
  if (!outcome) throw Error("the service has ended meanwhile");
  if (outcome->kind != MessageKind::kAccepted) throw Error(outcome->text());
  if (!outcome->text().empty()) log::warning("process {}: {}", process, outcome->text());
}

void change_policy(const std::string& socket_path, int process, const Environment& variables) {
  const Settings given = read_settings(variables);
  PolicyChange change{given.memory_limit, given.compute_limit, given.priority};
  if (variables.contains("CAL_PRIORITY")) change.fields |= PolicyChange::kPriority;
  if (variables.contains("CAL_MEMORY_LIMIT")) change.fields |= PolicyChange::kMemoryLimit;
  if (variables.contains("CAL_COMPUTE_LIMIT")) change.fields |= PolicyChange::kComputeLimit;
  Writer request;
  request.put(process);
  request.put(change);
  ask(socket_path, MessageKind::kSet, request.bytes());
}

json service_status(const std::string& socket_path) {
  const SharedMemory file(ask(socket_path, MessageKind::kStatus).message.attachment);
  return json::parse(std::string_view(&file.as<char>(), file.bytes().size()));
}

}  // namespace calrun::cli

#include "daemon/launcher/service_control.h"

#include <nlohmann/json.hpp>

#include "protocol/control.h"
#include "protocol/endpoint.h"
#include "protocol/log.h"
#include "protocol/shared_memory.h"

namespace calrun::launcher {
namespace {

using nlohmann::json;

struct Answer {
  Descriptor socket;
  Message message;
};

Answer ask(const std::string& path, MessageKind kind, Bytes payload = {}) {
  Descriptor socket = connect_to(path);
  std::optional<Message> message = socket ? ask_service(socket.get(), path, kind, payload) : std::nullopt;
  if (!message) throw Error(text("no service runs at {}", path));
  return {std::move(socket), std::move(*message)};
}

// dump() escapes whatever a client put in its names, so nothing reaches the terminal but text.
std::string describe_worker(const json& worker) {
  std::string lines =
      text("worker {} ({}): {} real context(s) created, {} client(s)\n", worker.at("pid").dump(),
           worker.at("api").get<std::string>(), worker.at("contexts_created").dump(), worker.at("clients").size());
  if (worker.at("state") != "serving")
    lines += text("  {}: takes no new clients\n", worker.at("state").get<std::string>());
  if (!worker.at("group").get<std::string>().empty()) lines += text("  group {}\n", worker.at("group").dump());
  if (!worker.at("driver_settings").empty()) lines += text("  with {}\n", worker.at("driver_settings").dump());
  for (const json& client : worker.at("clients")) {
    lines += text("  client {} {}\n", client.at("pid").dump(), client.at("command").dump());
  }
  return lines;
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

std::string service_status(const std::string& socket_path, bool as_json) {
  const SharedMemory file(ask(socket_path, MessageKind::kStatus).message.attachment);
  const json status = json::parse(std::string_view(&file.as<char>(), file.bytes().size()));
  if (as_json) return status.dump(2) + "\n";
  std::string lines = text("service {} at {}\n", status.at("pid").dump(), status.at("socket").get<std::string>());
  for (const json& worker : status.at("workers")) lines += describe_worker(worker);
  return lines;
}

}  // namespace calrun::launcher

#include "daemon/cli/status_text.h"

#include <nlohmann/json.hpp>

#include "protocol/base/text.h"

namespace calrun::cli {
namespace {

std::string words_of(const nlohmann::json& value) {
  return value.is_null() ? "-" : printable(value.is_string() ? value.get<std::string>() : value.dump());
}

std::string list_of(const nlohmann::json& values, std::string_view separator) {
  std::vector<std::string> words;
  for (const auto& value : values) words.push_back(words_of(value));
  return words.empty() ? "-" : join(words, separator);
}

std::vector<std::string> describe_clients(const nlohmann::json& clients) {
  std::vector<Row> rows = {client_titles()};
  rows.back().insert(rows.back().end(),
                     {"DEVICE TIME", "LAUNCHES", "MOVED", "WAITS", "CACHE HITS", "ROUTE", "COMMAND"});
  for (const auto& client : clients) {
    const auto hits = client.at("program_cache_hits").get<uint64_t>() + client.at("memory_cache_hits").get<uint64_t>();
    Row& row = rows.emplace_back(client_cells(client));
    row.insert(row.end(), {text("{:.1f} s", client.at("device_seconds").get<double>()), words_of(client.at("launches")),
                           describe_bytes(client.at("bytes_moved")), words_of(client.at("waits")), std::to_string(hits),
                           words_of(client.at("route")), words_of(client.at("command"))});
  }
  std::vector<std::string> lines = align(rows);
  for (const auto& client : clients) {
    if (client.at("waiting_for").is_null()) continue;
    lines.push_back(text("process {} has waited {:.1f} s for {}", words_of(client.at("pid")),
                         client.at("waiting_seconds").get<double>(), words_of(client.at("waiting_for"))));
  }
  return lines;
}

}  // namespace

std::vector<std::string> align(const std::vector<Row>& rows) {
  std::vector<std::string> lines(rows.size());
  for (size_t column = 0; column < rows.front().size(); ++column) {
    size_t width = 0;
    for (const Row& row : rows) width = std::max(width, row[column].size());
    const bool is_last = column + 1 == rows.front().size();
    for (size_t line = 0; line < rows.size(); ++line)
      lines[line] += is_last ? rows[line][column] : text("{:>{}}  ", rows[line][column], width);
  }
  return lines;
}

Row client_titles() { return {"PID", "RANK", "PRIORITY", "DEVICES", "MEMORY", "ON HOST"}; }

Row client_cells(const nlohmann::json& client) {
  std::string memory = describe_bytes(client.at("memory"));
  if (const auto& limit = client.at("memory_limit"); !limit.is_null()) memory += " of " + describe_bytes(limit);
  if (client.at("suspended")) memory = client.at("memory") == 0 ? "suspended" : "suspended, " + memory;
  std::string priority = words_of(client.at("priority"));
  if (const auto& limit = client.at("compute_limit"); !limit.is_null())
    priority += text(", {:g}%", 100 * limit.get<double>());
  return {words_of(client.at("pid")),
          words_of(client.at("rank")),
          priority,
          list_of(client.at("devices"), ","),
          memory,
          client.at("host_memory") == 0 ? "-" : describe_bytes(client.at("host_memory"))};
}

std::vector<std::string> describe_worker(const nlohmann::json& worker, Detail detail) {
  const auto field = [&](const char* name) { return words_of(worker.at(name)); };
  std::vector<std::string> lines = {text("worker {} ({}): {} real context(s) created, {} client(s)", field("pid"),
                                         field("api"), field("contexts_created"), worker.at("clients").size())};
  if (field("route") == "direct") {
    lines = {text("process {} ({}) is direct: {}", field("pid"), field("api"),
                  words_of(worker.at("clients").at(0).at("route_reason")))};
  }
  if (field("state") != "serving") lines.push_back(text("  {}: takes no new clients", field("state")));
  if (!field("group").empty()) lines.push_back(text("  group \"{}\"", field("group")));
  if (detail == Detail::kFull && !worker.at("driver_settings").empty())
    lines.push_back("  with " + field("driver_settings"));
  if (field("route") == "shared" && !worker.at("separate_by").empty())
    lines.push_back("  separate by " + list_of(worker.at("separate_by"), ", "));
  for (const auto& device : worker.at("devices")) {
    if (detail == Detail::kBrief && device.at("memory_held") == 0) continue;
    lines.push_back(text("  device {}: {} of {} held, {} cached; {} mode; {}", words_of(device.at("index")),
                         describe_bytes(device.at("memory_held")), describe_bytes(device.at("memory_total")),
                         describe_bytes(device.at("memory_cached")), words_of(device.at("compute_mode")),
                         words_of(device.at("name"))));
  }
  return lines;
}

std::string describe_status(const nlohmann::json& status) {
  std::string lines = text("service {} at {}\n", words_of(status.at("pid")), words_of(status.at("socket")));
  for (const auto& worker : status.at("workers")) {
    lines += join(describe_worker(worker, Detail::kFull), "\n") + "\n";
    if (!worker.at("clients").empty()) lines += "  " + join(describe_clients(worker.at("clients")), "\n  ") + "\n";
  }
  return lines;
}

}  // namespace calrun::cli

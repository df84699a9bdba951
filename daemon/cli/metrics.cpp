#include "daemon/cli/metrics.h"

#include <array>
#include <nlohmann/json.hpp>

#include "protocol/base/text.h"

namespace calrun::cli {
namespace {

struct Metric {
  enum Of { kWorker, kDevice, kClient };

  Of subject;
  const char* field;
  std::string_view name;
  const char* help;
};

constexpr auto kMetrics = std::to_array<Metric>({
    {Metric::kWorker, "clients", "calrun_worker_clients", "Connected clients."},
    {Metric::kWorker, "contexts_created", "calrun_worker_contexts_created_total", "Real contexts created."},
    {Metric::kDevice, "memory_total", "calrun_device_memory_bytes", "The device's memory."},
    {Metric::kDevice, "memory_held", "calrun_device_held_memory_bytes", "Memory that the worker's clients hold."},
    {Metric::kDevice, "memory_cached", "calrun_device_cached_memory_bytes", "Freed memory that the worker keeps."},
    {Metric::kClient, "memory", "calrun_client_memory_bytes", "Device memory that the client holds."},
    {Metric::kClient, "workload_memory", "calrun_client_workload_memory_bytes",
     "Device memory that its workload holds."},
    {Metric::kClient, "memory_limit", "calrun_client_memory_limit_bytes", "Its workload's limit."},
    {Metric::kClient, "host_memory", "calrun_client_host_memory_bytes",
     "Its device memory that is on the host, suspended or copied."},
    {Metric::kClient, "suspended", "calrun_client_suspended", "1 while it is suspended."},
    {Metric::kClient, "compute_limit", "calrun_client_compute_limit_ratio", "Its workload's limit on device time."},
    {Metric::kClient, "device_seconds", "calrun_client_device_seconds_total", "Time in which it had work on a device."},
    {Metric::kClient, "launches", "calrun_client_launches_total", "Kernels and graphs launched."},
    {Metric::kClient, "bytes_moved", "calrun_client_moved_bytes_total", "Bytes read, written and copied."},
    {Metric::kClient, "waits", "calrun_client_waits_total", "Waits for the device."},
    {Metric::kClient, "program_cache_hits", "calrun_client_program_cache_hits_total",
     "Builds that the cache answered."},
    {Metric::kClient, "memory_cache_hits", "calrun_client_memory_cache_hits_total",
     "Allocations that the cache answered."},
});

// Once the control characters are gone, JSON's quoting is Prometheus's.
std::string label(std::string_view name, const nlohmann::json& value) {
  const std::string words = value.is_null() ? "" : value.is_string() ? value.get<std::string>() : value.dump();
  return text("{}={}", name, nlohmann::json(printable(words)).dump());
}

std::string labels_of(const nlohmann::json& subject, std::initializer_list<const char*> fields) {
  std::string labels;
  for (const char* field : fields) labels += "," + label(field, subject.at(field));
  return labels;
}

std::string samples_of(const Metric& metric, const nlohmann::json& worker) {
  const std::string common = label("worker", worker.at("pid")) + labels_of(worker, {"api", "group"});
  const auto sample = [&](const nlohmann::json& subject, const std::string& labels) {
    const nlohmann::json& value = subject.at(metric.field);
    if (value.is_null()) return std::string();
    return text("{}{{{}{}}} {}\n", metric.name, common, labels,
                value.is_array()     ? std::to_string(value.size())
                : value.is_boolean() ? std::to_string(value.get<int>())
                                     : value.dump());
  };
  if (metric.subject == Metric::kWorker) return sample(worker, labels_of(worker, {"state"}));
  std::string lines;
  for (const auto& subject : worker.at(metric.subject == Metric::kDevice ? "devices" : "clients")) {
    lines += sample(subject, metric.subject == Metric::kDevice
                                 ? labels_of(subject, {"index", "name"})
                                 : labels_of(subject, {"session", "pid", "rank", "workload", "route", "command"}));
  }
  return lines;
}

}  // namespace

std::string describe_metrics(const nlohmann::json& status) {
  std::string lines = text("# HELP calrun_info The service's release.\n# TYPE calrun_info gauge\ncalrun_info{{{}}} 1\n",
                           label("version", status.at("version")));
  for (const Metric& metric : kMetrics) {
    lines += text("# HELP {0} {1}\n# TYPE {0} {2}\n", metric.name, metric.help,
                  metric.name.ends_with("_total") ? "counter" : "gauge");
    for (const auto& worker : status.at("workers")) lines += samples_of(metric, worker);
  }
  return lines;
}

}  // namespace calrun::cli

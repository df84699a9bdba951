#include "protocol/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace calrun::log {
namespace {

struct Configuration {
  Verbosity verbosity = Verbosity::kWarning;
  bool pid = false;
  bool timestamp = false;
  const char* name = nullptr;
};

constinit Configuration configuration;

}  // namespace

void configure(const Settings& settings, const char* name) {
  configuration = {settings.verbosity, settings.append_pid, settings.append_timestamp,
                   settings.use_logger_name ? name : nullptr};
}

bool enabled(Verbosity level) {
  const Verbosity limit = configuration.verbosity;
  if (limit == Verbosity::kBloat) return true;
  if (limit == Verbosity::kPerformance) return level == limit || level <= Verbosity::kWarning;
  return level <= limit;
}

void write(Verbosity level, const std::string& line) {
  std::string pattern = configuration.timestamp ? "[%Y-%m-%d %H:%M:%S.%f] calrun" : "calrun";
  if (configuration.pid) pattern += "[%P]";
  if (configuration.name != nullptr) pattern += text(" {}", configuration.name);
  pattern += text(": {}: %v", name_of(level));

  // A logger for each line: it holds no lock across a fork, and outlives no static destructor.
  spdlog::logger logger("", std::make_shared<spdlog::sinks::stderr_sink_st>());
  logger.set_pattern(pattern);
  logger.log(spdlog::level::info, spdlog::string_view_t(printable(line)));
}

}  // namespace calrun::log

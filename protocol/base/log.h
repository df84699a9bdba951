#pragma once

#include "protocol/base/text.h"
#include "protocol/config/settings.h"

// One line on stderr for each message. Nothing here touches stdout.
namespace calrun::log {

// Call once, before other threads log. `name` says which part of calrun speaks.
void configure(const Settings& settings, const char* name);
bool enabled(Verbosity level);
void write(Verbosity level, const std::string& line);

template <Verbosity Level>
struct Channel {
  template <class... Arguments>
  void operator()(fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) const {
    if (enabled(Level)) write(Level, format_packed(pattern, fmt::make_format_args(arguments...)));
  }
};

inline constexpr Channel<Verbosity::kCritical> critical;
inline constexpr Channel<Verbosity::kError> error;
inline constexpr Channel<Verbosity::kWarning> warning;
inline constexpr Channel<Verbosity::kInfo> info;
inline constexpr Channel<Verbosity::kDebug> debug;
inline constexpr Channel<Verbosity::kBloat> bloat;
inline constexpr Channel<Verbosity::kPerformance> performance;

}  // namespace calrun::log

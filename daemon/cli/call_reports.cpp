#include "daemon/cli/call_reports.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <map>
#include <nlohmann/json.hpp>

#include <boost/core/demangle.hpp>
#include <numeric>
#include "daemon/cli/apis.h"
#include "daemon/cli/status_text.h"
#include "protocol/base/error.h"
#include "protocol/base/log.h"

namespace calrun::cli {
namespace {

constexpr std::string_view kClosing = "\n]}\n";

template <size_t Size>
std::string name_in(const std::array<char, Size>& letters) {
  return printable({letters.data(), strnlen(letters.data(), Size)});
}

struct Totals {
  std::string function;
  uint64_t calls = 0;
  uint64_t nanoseconds = 0;
  uint64_t round_trips = 0;
};

std::string name_of(const CallLog::Function& function) { return name_in(function.name); }
std::string name_of(const CallLog::Kernel& kernel) {
  const std::string name = name_in(kernel.name);
  return name.starts_with("_Z") ? printable(boost::core::demangle(name.c_str())) : name;
}

std::span<const CallLog::Function> functions_in(const CallLog& log) { return log.functions; }
std::span<const CallLog::Kernel> kernels_in(const CallLog& log) {
  return std::span(log.kernels).first(std::min<size_t>(log.named_kernels, log.kernels.size()));
}

// Over all processes, by name.
template <class Entry>
std::vector<Totals> totals_of(const CallLogs& logs, std::span<const Entry> (*entries_in)(const CallLog&)) {
  std::map<std::string, Totals> by_name;
  for (const SharedMemory& memory : logs) {
    for (const Entry& entry : entries_in(memory.as<CallLog>())) {
      if (entry.calls == 0) continue;
      const std::string name = name_of(entry);
      Totals& totals = by_name[name];
      totals = {name, totals.calls + entry.calls, totals.nanoseconds + entry.nanoseconds,
                totals.round_trips + entry.round_trips};
    }
  }
  std::vector<Totals> all;
  all.reserve(by_name.size());
  for (const auto& [name, totals] : by_name) all.push_back(totals);
  return all;
}

uint64_t calls_in(const std::vector<Totals>& all) {
  return std::transform_reduce(all.begin(), all.end(), uint64_t{0}, std::plus(), std::mem_fn(&Totals::calls));
}

std::string list_greatest(std::vector<Totals> all, uint64_t Totals::*measure, const char* title = "FUNCTION") {
  constexpr size_t kMostListed = 10;
  std::erase_if(all, [&](const Totals& totals) { return totals.*measure == 0; });
  std::stable_sort(all.begin(), all.end(), [&](const Totals& a, const Totals& b) { return a.*measure > b.*measure; });
  all.resize(std::min(all.size(), kMostListed));
  std::vector<Row> rows = {{"TOTAL MS", "CALLS", "MEAN US", "ROUND TRIPS", title}};
  for (const Totals& totals : all) {
    const auto nanoseconds = static_cast<double>(totals.nanoseconds);
    rows.push_back({text("{:.3f}", nanoseconds / 1e6), std::to_string(totals.calls),
                    text("{:.2f}", nanoseconds / 1e3 / static_cast<double>(totals.calls)),
                    std::to_string(totals.round_trips), totals.function});
  }
  return "  " + join(align(rows), "\n  ") + "\n";
}

std::string advice_on_routes(const CallLogs& logs) {
  std::string lines;
  for (const SharedMemory& memory : logs) {
    const CallLog& log = memory.as<CallLog>();
    for (const BuiltApi& built : built_apis()) {
      const ApiDescriptor& api = built.descriptor;
      const auto is_lacking = [&](const auto& function) {
        const std::string name = name_in(function.name);
        return function.calls != 0 &&
               (matches_any(api.doubtful_calls, name) || std::ranges::count(built.refused_entry_points, name) != 0);
      };
      if (api.doubtful_calls.empty() || (log.direct_apis >> static_cast<int>(api.id) & 1) == 0 ||
          std::ranges::any_of(log.functions, is_lacking))
        continue;
      lines += text("Process {} ({}) was direct, and made no {} call that the shared route lacks: try --route shared\n",
                    log.pid, name_in(log.command), api.title);
    }
  }
  return lines;
}

std::string microseconds(uint64_t nanoseconds) { return text("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000); }

// `emit` gets each event.
template <class Emit>
void describe_calls(const CallLog& log, const Emit& emit) {
  const uint64_t count = log.traced_calls;
  if (count == 0) return;
  if (count > log.calls.size())
    log::warning("the trace has only the first {} of the {} calls of process {}", log.calls.size(), count, log.pid);
  const std::string track = (log.rank >= 0 ? text("rank {}: ", log.rank) : "") + name_in(log.command);
  emit(nlohmann::json{{"ph", "M"}, {"name", "process_name"}, {"pid", log.pid}, {"args", {{"name", track}}}}.dump());
  std::vector<std::string> names;
  for (const CallLog::Function& function : log.functions)
    names.push_back(nlohmann::json(name_in(function.name)).dump());
  std::vector<std::string> kernels;
  for (const CallLog::Kernel& kernel : kernels_in(log)) kernels.push_back(nlohmann::json(name_of(kernel)).dump());
  for (const CallLog::Call& call : std::span(log.calls).first(std::min(count, log.calls.size()))) {
    const size_t slot = call.function - size_t{1};
    if (slot >= names.size()) continue;
    std::vector<std::string> details;
    if (call.kernel - size_t{1} < kernels.size()) details.push_back(R"("kernel":)" + kernels[call.kernel - 1]);
    if (call.round_trips != 0) details.push_back(text(R"("round_trips":{})", call.round_trips));
    emit(text(R"({{"ph":"X","name":{},"pid":{},"tid":{},"ts":{},"dur":{}{}}})", names[slot], log.pid, call.thread,
              microseconds(call.start), microseconds(call.nanoseconds),
              details.empty() ? "" : text(R"(,"args":{{{}}})", join(details, ","))));
  }
}

}  // namespace

std::string summarise(const CallLogs& logs) {
  const std::vector<Totals> all = totals_of(logs, functions_in);
  const std::vector<Totals> kernels = totals_of(logs, kernels_in);
  std::string title = text("calrun: summary of {} call(s) in {} process(es)\n", calls_in(all), logs.size());
  if (all.empty()) return title;
  return text(
      "{}{}Calls that took most time:\n{}Calls that forced a round trip:\n{}{}", title,
      kernels.empty()
          ? ""
          : "Kernels launched most, with the time of those calls:\n" + list_greatest(kernels, &Totals::calls, "KERNEL"),
      list_greatest(all, &Totals::nanoseconds), list_greatest(all, &Totals::round_trips), advice_on_routes(logs));
}

std::string summarise_as_json(const CallLogs& logs) {
  using nlohmann::json;
  const auto list = [](const std::vector<Totals>& all) {
    json entries = json::array();
    for (const Totals& totals : all) {
      entries.push_back({{"name", totals.function},
                         {"calls", totals.calls},
                         {"seconds", static_cast<double>(totals.nanoseconds) / 1e9},
                         {"round_trips", totals.round_trips}});
    }
    return entries;
  };
  const std::vector<Totals> all = totals_of(logs, functions_in);
  return json{{"calls", calls_in(all)},
              {"processes", logs.size()},
              {"functions", list(all)},
              {"kernels", list(totals_of(logs, kernels_in))},
              {"advice", split(advice_on_routes(logs), "\n")}}
             .dump() +
         "\n";
}

TraceFile::TraceFile(std::string path, uint64_t job, bool is_job_unique)
    : path_(std::move(path)),
      file_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)),
      opening_(text(R"({{"displayTimeUnit":"ns","otherData":{{"job":"{:016x}"}},"traceEvents":[)", job)),
      is_job_unique_(is_job_unique) {
  if (!file_) throw_errno("cannot write the trace to " + path_);
  clock_gettime(CLOCK_REALTIME, &start_);
}

// Returns whether there are any. Otherwise the file is emptied.
bool TraceFile::seek_end_of_siblings_events() {
  const auto has = [&](std::string_view expected, off_t at) {
    std::string found(expected.size(), '\0');
    return at >= 0 && pread(file_.get(), found.data(), found.size(), at) >= 0 && found == expected;
  };
  struct stat facts {};
  if (fstat(file_.get(), &facts) != 0 || !S_ISREG(facts.st_mode)) return false;
  const bool is_recent =
      std::pair(facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec) > std::pair(start_.tv_sec, start_.tv_nsec);
  const off_t end = facts.st_size - static_cast<off_t>(kClosing.size());
  const bool has_events = (is_job_unique_ || is_recent) && has(opening_ + "\n{", 0) && has(kClosing, end);
  if (ftruncate(file_.get(), has_events ? end : 0) != 0) throw_errno("cannot write the trace to " + path_);
  lseek(file_.get(), 0, SEEK_END);
  return has_events;
}

void TraceFile::write(const CallLogs& logs) {
  flock(file_.get(), LOCK_EX);
  bool has_events = seek_end_of_siblings_events();
  std::string pending = has_events ? "" : opening_;
  const auto flush = [&] {
    for (std::string_view left = pending; !left.empty();) {
      const ssize_t written = ::write(file_.get(), left.data(), left.size());
      if (written < 0) throw_errno("cannot write the trace to " + path_);
      left.remove_prefix(written);
    }
    pending.clear();
  };
  for (const SharedMemory& memory : logs) {
    describe_calls(memory.as<CallLog>(), [&](const std::string& event) {
      pending.append(std::exchange(has_events, true) ? ",\n" : "\n").append(event);
      if (pending.size() > (size_t{1} << 20)) flush();
    });
  }
  pending += kClosing;
  flush();
}

}  // namespace calrun::cli

#include "daemon/cli/doctor.h"

#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "daemon/cli/apis.h"
#include "daemon/cli/probe/outcome.h"
#include "daemon/cli/service_control.h"
#include "protocol/base/files.h"
#include "protocol/base/text.h"
#include "protocol/config/options.h"
#include "protocol/config/self_test_cache.h"
#include "protocol/ipc/control.h"
#include "protocol/ipc/endpoint.h"
#include "protocol/ipc/programs.h"

namespace calrun::cli {
namespace {

using probe::Outcome;

void say(std::string_view mark, const std::string& line) {
  fputs(text("  {:<9}{}\n", mark, printable(line)).c_str(), stdout);
  fflush(stdout);
}

// If it `is_shown`, its lines are said as they come.
Outcome run_probe(std::vector<std::string> command, const Environment& environment, bool is_shown) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot run " + command.front());
  const Descriptor output(ends[0]);
  Descriptor input(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, input.get(), stream);
  const StringArray arguments(std::move(command));
  const sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
  pid_t child = 0;
  const int error =
      posix_spawn(&child, arguments.get()[0], &actions, nullptr, arguments.get(), StringArray(environment).get());
  posix_spawn_file_actions_destroy(&actions);
  input = {};
  if (error != 0) throw_errno(text("cannot run {}", arguments.get()[0]), error);
  std::string printed;
  std::array<char, 4096> piece{};
  for (ssize_t size = 0; (size = read(output.get(), piece.data(), piece.size())) > 0;) {
    printed.append(piece.data(), size);
    for (size_t end = 0; (end = printed.find('\n')) != std::string::npos; printed.erase(0, end + 1)) {
      if (is_shown && end != 0) say("", printed.substr(0, end));
    }
  }
  int status = 0;
  waitpid(child, &status, 0);
  signal(SIGCHLD, inherited);
  if (is_shown && WIFSIGNALED(status))
    say("", WTERMSIG(status) == SIGALRM ? "it hangs" : text("it crashes: {}", strsignal(WTERMSIG(status))));
  const bool is_known = WIFEXITED(status) && WEXITSTATUS(status) <= static_cast<int>(Outcome::kNoGpu);
  return is_known ? static_cast<Outcome>(WEXITSTATUS(status)) : Outcome::kFails;
}

Outcome probe_bare(const ApiDescriptor& api, const char* task, const Settings& settings, const Environment& given,
                   const std::string& libraries) {
  const Environment environment = with_own_drivers(without_shims(given), api, settings);
  std::vector<std::string> command = {libraries + "/calrun-probe", std::string(api.name), task};
  if (api.loader.variables.empty() && !api.driver_in(settings).empty()) command.push_back(api.driver_in(settings));
  return run_probe(command, environment, std::string_view(task) == "run");
}

enum class Health { kAbsent, kWorks, kBroken };

Health examine(const ApiDescriptor& api, const Settings& settings, const Environment& environment,
               const std::string& libraries) {
  const std::string name(api.name);
  puts(std::string(api.title).c_str());
  if (!is_built(name)) {
    say("absent", text("this build leaves it out; to have it, {}", api.advice.build));
    return Health::kAbsent;
  }
  const Outcome bare = probe_bare(api, "run", settings, environment, libraries);
  if (bare == Outcome::kNoLibrary || bare == Outcome::kNoDevice) {
    const bool is_named = !api.driver_in(settings).empty();
    say(is_named ? "PROBLEM" : "absent",
        text("to use it, {}", bare == Outcome::kNoLibrary ? api.advice.install : api.advice.devices));
    return is_named ? Health::kBroken : Health::kAbsent;
  }
  const bool works_bare = bare == Outcome::kWorks;
  say(works_bare ? "ok" : "note",
      works_bare ? "a kernel runs on the bare driver" : "a kernel does not run on the bare driver");
  if (!is_wanted(api, settings)) {
    say("note",
        "a setting leaves this API to the bare driver; unset CAL_ENABLE_*_IN_CALRUN and CAL_REDIRECT_L0 to forward it");
    return Health::kAbsent;
  }
  // The probe has names in it that would send it direct.
  const std::string route = settings.route == Route::kDirect ? "direct" : "shared";
  const Outcome forwarded = run_probe(
      {program_directory() + "/calrun", "--route", route, libraries + "/calrun-probe", name, "run"}, environment, true);
  if (forwarded == Outcome::kWorks) {
    say("ok", "a kernel runs through the service");
    return Health::kWorks;
  }
  say("PROBLEM",
      works_bare
          ? "a kernel does not run through the service; see the lines above, or more with CAL_MAX_VERBOSITY=debug"
          : "nor through the service; end any process that holds the device in exclusive mode, or else repair the "
            "driver");
  return Health::kBroken;
}

void report_limit(const char* name, rlim_t limit, bool is_bytes, rlim_t wanted, const char* otherwise) {
  const std::string amount = limit == RLIM_INFINITY ? "unlimited"
                             : is_bytes             ? describe_bytes(limit)
                                                    : std::to_string(limit);
  say(limit >= wanted ? "ok" : "note",
      text("{}: {}{}{}", name, amount, limit >= wanted ? "" : "; ", limit >= wanted ? "" : otherwise));
}

void report_limits() {
  const auto limit = [](auto resource) {
    rlimit both{};
    getrlimit(resource, &both);
    return both;
  };
  puts("Limits");
  report_limit("open files", limit(RLIMIT_NOFILE).rlim_max, false, 4096,
               "each client takes three, so raise ulimit -Hn");
  report_limit("threads", limit(RLIMIT_NPROC).rlim_cur, false, 4096, "each client takes some, so raise ulimit -u");
  report_limit("address space", limit(RLIMIT_AS).rlim_cur, true, RLIM_INFINITY,
               "one worker maps all its clients' memory, so lift ulimit -v");
  report_limit("file size", limit(RLIMIT_FSIZE).rlim_cur, true, RLIM_INFINITY,
               "it also bounds shared memory, so lift ulimit -f");
}

bool report_service(const Settings& settings, const Environment& environment) {
  puts("Service");
  try {
    resolve_options(environment);
    const std::string path = service_socket_path(environment, settings.socket_path);
    if (!connect_to(path)) {
      say("ok", text("none runs at {}; `calrun COMMAND` starts its own, and `calrun -p` that one", path));
    } else {
      say("ok", text("process {} answers at {}", service_status(path).at("pid").dump(), path));
    }
    return true;
  } catch (const Error& error) {
    say("PROBLEM", error.what());
    return false;
  }
}

}  // namespace

bool run_doctor(const Settings& settings, const std::string& library_directory) {
  Environment environment = current_environment();
  // The check is not to wait for room.
  environment.erase("CAL_USE_GPU");
  puts(printable(text("calrun {} in {}", kRelease, library_directory)).c_str());
  bool is_sound = report_service(settings, environment);
  report_limits();
  forget_self_tests();
  bool any_works = false;
  for (const ApiDescriptor* api : all_apis()) {
    const Health health = examine(*api, settings, environment, library_directory);
    any_works = any_works || health == Health::kWorks;
    is_sound = is_sound && health != Health::kBroken;
  }
  puts(!is_sound   ? "Something is wrong: see the lines marked PROBLEM."
       : any_works ? "calrun works."
                   : "calrun has no device to work with.");
  return is_sound && any_works;
}

void require_gpu(const Settings& settings, const Environment& environment, const std::string& library_directory) {
  Apis apis = wanted_apis(settings);
  // The first that is built is the slowest to start.
  std::reverse(apis.begin(), apis.end());
  for (const ApiDescriptor* api : apis) {
    if (probe_bare(*api, "find-gpu", settings, environment, library_directory) == Outcome::kWorks) return;
  }
  throw Error("a GPU is asked for (--use-gpu or CAL_USE_GPU), and none is visible; calrun --doctor says what it finds");
}

}  // namespace calrun::cli

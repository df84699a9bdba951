#include <unistd.h>

#include <mutex>
#include <thread>

#include "daemon/cli/probe/probe.h"
#include "protocol/ipc/control.h"
#include "protocol/ipc/programs.h"

namespace calrun::probe {
namespace {

using namespace std::chrono_literals;

// Together they are within what a client waits for the service.
constexpr auto kMostForAll = 13s;
constexpr auto kMostForSteps = 5s;

struct Progress {
  std::mutex mutex;
  // Empty between devices. Making a context or building a kernel may be slow, and is the same bare.
  std::string step;
  Clock::time_point steps_began;

  [[noreturn]] static void conclude(const std::string& failure) {
    send_text(kInheritedSocket, MessageKind::kAccepted, failure);
    _exit(0);
  }

  [[noreturn]] void keep_time() {
    for (const Clock::time_point start = Clock::now(); Clock::now() - start < kMostForAll;
         std::this_thread::sleep_for(100ms)) {
      const std::lock_guard lock(mutex);
      if (!step.empty() && Clock::now() - steps_began > kMostForSteps) conclude(step + ": it hangs");
    }
    _exit(0);
  }

  void begin(const std::string& next) {
    const std::lock_guard lock(mutex);
    if (step.empty()) steps_began = Clock::now();
    step = next;
  }
};

}  // namespace

void run_self_test(const std::function<std::vector<FoundDevice>()>& find_devices) {
  // The service's stdout may be a user's.
  std::ignore = freopen("/dev/null", "w", stdout);
  static Progress progress;
  std::thread([] { progress.keep_time(); }).detach();
  try {
    const std::vector<FoundDevice> devices = find_devices();
    for (const FoundDevice& device : devices) {
      if (!device.is_first_of_driver) continue;
      run_steps(device.set_up(), [](const char* step) { progress.begin(step); });
      progress.begin("");
    }
    if (!devices.empty()) Progress::conclude("");
  } catch (const Error& error) {
    if (!progress.step.empty()) Progress::conclude(text("{}: {}", progress.step, error.what()));
  }
  _exit(0);
}

}  // namespace calrun::probe

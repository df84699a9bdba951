#pragma once

// The API descriptor: all that the cores know of an API. protocol/apis.h lists them.

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "protocol/config/settings.h"

namespace calrun {

// The number of a descriptor. Commands that belong to no API have kCore.
enum class Api : uint8_t { kCore };

using Words = std::span<const char* const>;

// Every build has these, also for an API that it leaves out.
struct ApiDescriptor {
  // How the API's loader is led to calrun's driver.
  struct Loader {
    // Those that name drivers. calrun saves them all, and sets the first.
    Words variables = {};
    // Its value, below the directory of calrun's libraries, and a glob for that of any copy of calrun.
    const char* entry = "";
    const char* any_entry = "";
    const char* separators = "";
    // What stands for the first variable while that is unset.
    Words defaults = {};
    // Others that name libraries for it to open, and those that only a program's own copy of it reads.
    Words further_variables = {};
    Words variables_of_copies = {};
  };
  // How the vendor's driver writes what kernels print.
  enum class Output { kToDescriptor, kBuffered, kFlushed };
  // For --doctor: what to do if the build leaves the API out, if there is no library, and if there is no device.
  struct Advice {
    const char* build;
    const char* install;
    const char* devices;
  };

  // Empty unless the user has named one.
  std::string driver_in(const Settings& settings) const {
    return chosen_driver != nullptr ? settings.*chosen_driver : "";
  }

  Api id;
  // As on the command line and in the status, and as in sentences.
  std::string_view name;
  std::string_view title;

  // The vendor's library, and how the names start by which programs open it or its companions.
  const char* library;
  std::array<const char*, 2> library_prefixes;
  // Ours: the preloaded library, and the view that stands in for the vendor's.
  const char* front;
  const char* view;
  // For an API without a loader, whose front takes the driver's name: the directory of the links by that name.
  const char* link_directory = nullptr;
  Loader loader = {};

  // Libraries that its drivers open without being linked to them.
  Words companions = {};
  bool Settings::*is_enabled;
  bool Settings::*is_redirected = nullptr;
  std::string Settings::*chosen_driver = nullptr;

  // Globs of the variables that its drivers read, which choose a client's worker.
  Words driver_variables;
  // Those that calrun applies for each client: the ones that choose devices, and globs of the rest.
  Words mask_variables = {};
  Words client_variables = {};
  // Whether only a driver that was started with this client's mask can show its devices.
  bool (*needs_drivers_own_mask)(const Environment&) = nullptr;

  // Whether its handles are calrun's own, so that a fresh worker can rebuild a client.
  bool outlives_worker = false;
  bool has_mps = false;
  // Whether its driver can suspend a direct client.
  bool has_checkpoints = false;
  // Calls that are forwarded and may still need the direct route. With any, --summary says who made none.
  Words doubtful_calls = {};
  Output output;
  Advice advice;
};

// What an entry point returns when calrun itself fails the call.
struct ErrorCodes {
  int32_t not_supported;
  int32_t invalid_size;
  int32_t out_of_host_memory;
  // The service is gone, or was never there.
  int32_t device_lost;
  int32_t no_device;
  // Whether the context is of no more use after this one.
  bool (*is_fatal)(int32_t status);
};

// A descriptor, and the part of it that takes the vendor's headers. The generator writes one as kBuiltApi.
struct BuiltApi {
  const char* name_of_command(uint16_t op) const { return op < commands.size() ? commands[op] : ""; }

  const ApiDescriptor& descriptor;
  ErrorCodes codes;
  Words commands;
  Words refused_entry_points;
};

std::span<const ApiDescriptor* const> all_apis();
// These throw ProtocolError if there is none.
const ApiDescriptor& descriptor_of(Api api);
const ApiDescriptor& descriptor_of(std::string_view name);

// Such as "12" or "0x78000001", as the API's headers write it.
std::string describe_status(int32_t status);

}  // namespace calrun

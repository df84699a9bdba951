#pragma once

namespace calrun::probe {

// The exit status of calrun-probe.
enum class Outcome { kWorks, kFails, kNoLibrary, kNoDevice, kNoGpu };

}  // namespace calrun::probe

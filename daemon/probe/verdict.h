#pragma once

namespace calrun::probe {

// The exit status of calrun-probe.
enum class Verdict { kWorks, kFails, kNoLibrary, kNoDevice, kNoGpu };

}  // namespace calrun::probe

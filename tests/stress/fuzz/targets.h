#pragma once

#include <cstdlib>

#include "protocol/ipc/wire.h"

namespace calrun::fuzz {

// For what must hold of any input. The fuzzer keeps the one that breaks it.
inline void insist(bool condition) {
  if (!condition) std::abort();
}

void handshake(Bytes input);
void images(Bytes input);
void masks(Bytes input);
void options(Bytes input);
void opencl_commands(Bytes input);
void cuda_commands(Bytes input);
void level_zero_commands(Bytes input);

}  // namespace calrun::fuzz

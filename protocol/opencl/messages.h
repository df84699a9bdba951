#pragma once

// The fixed parts of the hand-written OpenCL commands. spec/opencl.toml lists the commands and what each carries.

#include <array>
#include <cstddef>
#include <cstdint>

#include "generated/opencl/ops.h"
#include "protocol/commands.h"
#include "protocol/error.h"
#include "protocol/opencl/result.h"

namespace calrun::opencl {

inline void require(bool condition, cl_int otherwise) {
  if (!condition) [[unlikely]]
    throw Failure(otherwise);
}

inline void require_success(cl_int status) { require(status == CL_SUCCESS, status); }

// The queries of cl_khr_spirv_queries that answer with pointers to strings. Older headers lack them.
inline constexpr cl_device_info kSpirvInstructionSets = 0x12B9;
inline constexpr cl_device_info kSpirvExtensions = 0x12BA;

// How many addresses of the driver's a client tries, until one is free in its own process.
inline constexpr size_t kMostSvmTries = 32;

// How a platform has an extension function.
enum class ExtensionForm : uint8_t { kAbsent, kAsDeclared, kWithoutProperties };

using Triple = std::array<size_t, 3>;

// Begins every command that goes into a queue. The names of its wait list follow.
struct EnqueueHeader {
  Name queue;
  Name event;  // The name for the command's event, if one is wanted.
};

// The reply to such a command is empty, or else this: the worker holds it, and the driver has not checked it.
struct Unchecked {
  uint64_t unused = 0;
};

// What follows is the array of properties, null for the calls that take none.
struct NewMemory {
  Name name;
  Name context;
  cl_mem_flags flags;
  uint64_t with_properties;
  BlockRef host;
};

struct NewImage {
  cl_image_format format;
  cl_image_desc description;  // Without its memory object.
  Name parent;
};

// The device's side of a transfer.
struct DeviceRegion {
  enum class Geometry : uint64_t { kLinear, kSvm, kRectangle, kImage };  // For kSvm, the origin is an address.
  Name memory;
  Geometry geometry = Geometry::kLinear;
  Triple origin{};
  Triple extent{};
  size_t row_pitch = 0;
  size_t slice_pitch = 0;

  bool is_linear() const { return geometry == Geometry::kLinear || geometry == Geometry::kSvm; }
};

// From the kernel's signature, never from the value.
enum class ArgumentKind : uint8_t {
  kValue,
  // Has a handle's size and is taken for a value, but a lax driver without argument information leaves that in doubt.
  kOpaque,
  kLocal,
  kBuffer,
  kImage,
  kSampler,
  kDeviceQueue,
};

inline bool takes_bytes(ArgumentKind kind) { return kind == ArgumentKind::kValue || kind == ArgumentKind::kOpaque; }

// Followed by the value's bytes as an array if kBytes, by a Name if kObject, or by the address if kSvm.
struct ArgumentHeader {
  enum Content : uint64_t { kUnset, kNull, kBytes, kObject, kSvm };
  Content content = kUnset;
  uint64_t size = 0;
};

// Followed by offsets, global sizes and local sizes, each null or `dimensions` long, and then every argument.
struct Launch {
  Name kernel;
  cl_uint dimensions;
  cl_bool as_task;
  // For a kernel that may print. Its reply is the text.
  Ticket output;
};

struct EventWatch {
  Name event;
  int64_t trigger;
  Ticket ticket;
  uint64_t is_awaited = 0;
};

}  // namespace calrun::opencl

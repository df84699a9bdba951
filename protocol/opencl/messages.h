#pragma once

// The fixed parts of the hand-written OpenCL commands. spec.toml lists the commands and what each carries.

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "generated/opencl/ops.h"
#include "protocol/base/error.h"
#include "protocol/ipc/commands.h"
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

// A fill's pattern that is too long is not read in full: the driver rejects its size.
inline size_t readable_pattern(size_t size) { return std::min(size, sizeof(cl_long16)); }

using Triple = std::array<size_t, 3>;

// The shim gives new objects their ids, so making one needs no reply. Index 0 is the null handle.
struct ObjectId {
  uint32_t index = 0;
  uint32_t generation = 0;

  explicit operator bool() const { return index != 0; }
  bool operator==(const ObjectId&) const = default;
  uint64_t bits() const { return std::bit_cast<uint64_t>(*this); }
};

// Begins every command that goes into a queue. The ids of its wait list follow.
struct EnqueueHeader {
  ObjectId queue;
  ObjectId event;  // The id for the command's event, if one is wanted.
};

// What follows is the array of properties, null for the calls that take none.
struct NewMemory {
  ObjectId id;
  ObjectId context;
  cl_mem_flags flags;
  uint64_t with_properties;
  BlockRef host;
  // In place of `host`: a pointer into an allocation of the driver's.
  uint64_t address = 0;
};

// Coarse-grained SVM, which has no type, or USM. What follows is the array of properties.
struct NewAllocation {
  ObjectId context;
  ObjectId device;
  uint64_t usm_type;
  cl_svm_mem_flags flags;
  size_t size;
  size_t alignment;
};

struct NewImage {
  cl_image_format format;
  cl_image_desc description;  // Without its memory object.
  ObjectId parent;
};

// The device's side of a transfer.
struct DeviceRegion {
  enum class Geometry : uint64_t { kLinear, kSvm, kRectangle, kImage };  // For kSvm, the origin is an address.
  ObjectId memory;
  Geometry geometry = Geometry::kLinear;
  Triple origin{};
  Triple extent{};
  size_t row_pitch = 0;
  size_t slice_pitch = 0;

  bool is_linear() const { return geometry == Geometry::kLinear || geometry == Geometry::kSvm; }
};

// The other side of a transfer, where that is an allocation of the driver's too.
struct AddressedRegion {
  uint64_t address;
  size_t row_pitch;
  size_t slice_pitch;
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

// Followed by the value's bytes as an array if kBytes, by an ObjectId if kObject, or by the address if kSvm.
struct ArgumentHeader {
  enum Content : uint64_t { kUnset, kNull, kBytes, kObject, kSvm };
  Content content = kUnset;
  uint64_t size = 0;
};

// Followed by offsets, global sizes and local sizes, each null or `dimensions` long, and then every argument.
struct Launch {
  ObjectId kernel;
  cl_uint dimensions;
  cl_bool as_task;
  // For a kernel that may print: signalled when its text is there.
  Token output;
};

// From CL_PROFILING_COMMAND_QUEUED to CL_PROFILING_COMMAND_END.
using EventTimes = std::array<cl_ulong, 4>;

struct EventWatch {
  ObjectId event;
  int64_t trigger;
  Token token;
  uint64_t is_awaited = 0;
};

}  // namespace calrun::opencl

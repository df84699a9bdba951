#include "shim/cuda/copies.h"

#include <bit>

#include "shim/cuda/host_functions.h"
#include "shim/cuda/host_memory.h"
#include "shim/cuda/marshallers.h"
#include "shim/cuda/staging.h"

namespace calrun::shim::cuda {
namespace {

// The driver takes such a source at the call, without waiting for the stream.
constexpr size_t kMostInlineCopyBytes = size_t{16} << 10;

enum class Memory { kDevice, kPinned, kRegistered, kPageable };

bool needs_staging(Memory memory) { return memory >= Memory::kRegistered; }

Memory memory_of(Operand operand, size_t extent) {
  const std::optional<HostRange> range = HostMemory::get().find(operand.address);
  if (range && range->kind != HostRange::kRegistered) {
    require(range->holds(operand.address, extent));
    return Memory::kPinned;
  }
  if (operand.is_on_device || operand.address == 0 || Client::get().is_workers(operand.address)) return Memory::kDevice;
  return range ? Memory::kRegistered : Memory::kPageable;
}

// The part of these bytes that the device can reach in a twin: its offset, its size, and its address there.
struct Twinned {
  size_t offset = 0;
  size_t size = 0;
  CUdeviceptr twin = 0;
};

Twinned twinned_of(CUdeviceptr address, size_t size) {
  const std::optional<HostRange> range = HostMemory::get().find(address);
  if (!range || range->current.empty()) return {};
  const CUdeviceptr start = std::max(address, CUdeviceptr{number_of(range->current.data())});
  const CUdeviceptr end =
      std::min(address + size, CUdeviceptr{number_of(range->current.data()) + range->current.size()});
  return start < end ? Twinned{start - address, end - start, range->other_start + (start - range->start)} : Twinned();
}

// One copy, whatever its shape.
struct Plan {
  Memory to;
  Memory from;
  CUstream stream;
  Pace pace;
};

Timing timing_of(const Plan& plan, bool is_upload) {
  if (plan.pace == Pace::kSynchronous || (is_upload && plan.pace == Pace::kSourceAtCall)) return Timing::kAtCall;
  const bool is_registered = (is_upload ? plan.from : plan.to) == Memory::kRegistered;
  return is_registered || (is_upload && plan.pace == Pace::kSourceInStream) || is_capturing(plan.stream)
             ? Timing::kInStream
             : Timing::kAtCall;
}

// An earlier host function may still have to fill the source.
void await_source(const Plan& plan) {
  if (plan.pace == Pace::kSynchronous && !HostFunctions::get().is_idle())
    check(Client::get().await_stream(plan.stream));
}

CUresult finish(const Plan& plan) {
  if (plan.pace == Pace::kSourceAtCall && !needs_staging(plan.from)) return Client::get().await_stream(plan.stream);
  // A download has waited already.
  if (plan.pace != Pace::kSynchronous || needs_staging(plan.to)) return CUDA_SUCCESS;
  return finish_synchronous(plan.to != Memory::kDevice || plan.from != Memory::kDevice);
}

CUresult copy_staged(const Plan& plan, const Chunks& chunks) {
  if (needs_staging(plan.from)) {
    await_source(plan);
    upload(plan.stream, chunks, timing_of(plan, true));
  } else {
    download(plan.stream, chunks, timing_of(plan, false));
  }
  return finish(plan);
}

CUresult copy_on_host(const Plan& plan, const HostRegion& to, const HostRegion& from) {
  const auto move = [to, from](CUresult /*status*/) { from.copy_to(to); };
  if (is_capturing(plan.stream) && plan.pace != Pace::kSynchronous) {
    HostFunctions::get().enqueue(plan.stream, {move});
  } else {
    check(Client::get().await_stream(plan.stream));
    move(CUDA_SUCCESS);
  }
  return CUDA_SUCCESS;
}

template <class Copy>
ValidationKey key_of(const Copy& copy) {
  Epochs& epochs = Client::get().epochs;
  return ValidationKey().add(bytes_of(copy)).add(epochs.memory).add(epochs.of(number_of(copy.stream)));
}

// Nothing unless both sides are known to lie within live memory.
std::optional<ValidationKey> key_by_rule(const LinearCopy& copy, bool is_inline) {
  const auto traits_of = [&](CUdeviceptr start, size_t reach, bool is_staging) -> std::optional<uint64_t> {
    if (is_staging) return 0;
    const size_t size = std::max(reach, copy.size);
    if (const auto traits = Client::get().allocations.traits_of(start, size)) return traits;
    const std::optional<HostRange> range = HostMemory::get().find(start);
    return range && range->kind != HostRange::kRegistered && range->holds(start, size) ? std::optional(1)
                                                                                       : std::nullopt;
  };
  const auto to = traits_of(copy.to, copy.reach_to, copy.reach_from != 0);
  const auto from = traits_of(copy.from, copy.reach_from, is_inline || copy.reach_to != 0);
  if (!to || !from) return std::nullopt;
  return ValidationKey()
      .add(*to, *from)
      .add(number_of(copy.stream), Client::get().epochs.of(number_of(copy.stream)))
      .add(copy.lane);
}

void send_copy(LinearCopy copy, const std::byte* inline_source = nullptr) {
  copy.stream = Thread::get().resolve(copy.stream);
  Command command(Op::kCopy, copy);
  command.put_array(inline_source, copy.size);
  const std::optional<ValidationKey> key = key_by_rule(copy, inline_source != nullptr);
  check(
      Client::get().submit(command, (key ? ValidationKey(*key) : key_of(copy)).add(inline_source != nullptr ? 1 : 0)));
}

void send_copy(BoxCopy copy) {
  copy.stream = Thread::get().resolve(copy.stream);
  check(Client::get().submit(Command(Op::kCopyBox, copy), key_of(copy)));
}

// The fields of one side of a box.
struct Side {
  static Side source(CUDA_MEMCPY3D_PEER& box) {
    return {box.srcMemoryType, const_cast<void*&>(box.srcHost),
            box.srcDevice,     box.srcXInBytes,
            box.srcY,          box.srcZ,
            box.srcPitch,      box.srcHeight};
  }
  static Side target(CUDA_MEMCPY3D_PEER& box) {
    return {box.dstMemoryType, box.dstHost, box.dstDevice, box.dstXInBytes,
            box.dstY,          box.dstZ,    box.dstPitch,  box.dstHeight};
  }

  HostRegion region(const CUDA_MEMCPY3D_PEER& box) const {
    auto* base = static_cast<std::byte*>(type == CU_MEMORYTYPE_HOST ? host : reinterpret_cast<void*>(device));
    return {base + (z * height + y) * pitch + x, box.WidthInBytes, box.Height, box.Depth, pitch, height * pitch};
  }

  Memory memory(const CUDA_MEMCPY3D_PEER& box) const {
    if (type != CU_MEMORYTYPE_HOST && type != CU_MEMORYTYPE_UNIFIED && type != CU_MEMORYTYPE_DEVICE)
      return Memory::kDevice;
    const HostRegion bytes = region(box);
    if (bytes.size() == 0 || (type == CU_MEMORYTYPE_HOST ? number_of(host) : device) == 0) return Memory::kDevice;
    const Memory found = memory_of({number_of(bytes.start), type == CU_MEMORYTYPE_DEVICE}, bytes.extent());
    // The driver sees only the staging, so it cannot check these.
    if (needs_staging(found)) check_pitches(box);
    return found;
  }

  // For a graph's node it `must`.
  void prefer_twin(const CUDA_MEMCPY3D_PEER& box, bool must = false) const {
    if (memory(box) != Memory::kRegistered) return;
    const HostRegion bytes = region(box);
    if (must) HostMemory::get().show_to_device(number_of(bytes.start));
    const Twinned part = twinned_of(number_of(bytes.start), bytes.extent());
    if (part.size != bytes.extent()) return;
    const uint64_t distance = part.twin - number_of(bytes.start);
    if (type == CU_MEMORYTYPE_HOST) host = reinterpret_cast<void*>(number_of(host) + distance);
    if (type != CU_MEMORYTYPE_HOST) device += distance;
  }

  void check_pitches(const CUDA_MEMCPY3D_PEER& box) const {
    if (type == CU_MEMORYTYPE_ARRAY) return;
    require((box.Height == 1 && box.Depth == 1) || x + box.WidthInBytes <= pitch);
    require(box.Depth == 1 || y + box.Height <= height);
  }

  CUmemorytype& type;
  void*& host;
  CUdeviceptr& device;
  size_t &x, &y, &z, &pitch, &height;
};

BoxCopy part_of(BoxCopy copy, size_t row, size_t rows, size_t slice, size_t slices) {
  copy.box.Height = rows;
  copy.box.Depth = slices;
  for (const Side& side : {Side::source(copy.box), Side::target(copy.box)}) {
    side.y += row;
    side.z += slice;
  }
  return copy;
}

void send_staged(BoxCopy copy, bool is_upload, CUdeviceptr staged) {
  const Side side = is_upload ? Side::source(copy.box) : Side::target(copy.box);
  side.type = CU_MEMORYTYPE_HOST;
  side.host = reinterpret_cast<void*>(staged);
  side.device = side.x = side.y = side.z = 0;
  side.pitch = copy.box.WidthInBytes;
  side.height = copy.box.Height;
  send_copy(copy);
}

// The last comes first, so that a box that reaches too far fails before anything is copied.
Chunks chunks_of(const BoxCopy& copy, bool is_upload) {
  const CUDA_MEMCPY3D_PEER& box = copy.box;
  // Arrays of compressed blocks cannot be cut at just any row.
  constexpr size_t kRowsOfBlock = 4;
  const size_t most_rows = std::max(kChunkBytes / box.WidthInBytes / kRowsOfBlock, size_t{1}) * kRowsOfBlock;
  const size_t most_slices = std::max(most_rows / box.Height, size_t{1});
  std::vector<BoxCopy> parts;
  for (size_t slice = 0; slice < box.Depth; slice += most_slices) {
    for (size_t row = 0; row < box.Height; row += most_rows) {
      parts.push_back(
          part_of(copy, row, std::min(most_rows, box.Height - row), slice, std::min(most_slices, box.Depth - slice)));
    }
  }
  if (parts.size() > 1) {
    // The driver would not check them for a chunk of one row or slice.
    CUDA_MEMCPY3D_PEER whole = box;
    (is_upload ? Side::target(whole) : Side::source(whole)).check_pitches(whole);
  }
  std::swap(parts.front(), parts.back());
  Chunks chunks{{},
                [parts, is_upload](size_t chunk, CUdeviceptr staged) { send_staged(parts[chunk], is_upload, staged); }};
  for (BoxCopy& part : parts)
    chunks.host.push_back((is_upload ? Side::source(part.box) : Side::target(part.box)).region(part.box));
  return chunks;
}

// No machine has the memory, and the list of its chunks would be huge.
void require_plausible(double bytes) { require(bytes < 0x1p42); }

}  // namespace

CUresult copy_linear(Operand to, Operand from, size_t size, CUstream stream, Pace pace) {
  if (size == 0) {
    Contexts::get().active();
    return CUDA_SUCCESS;
  }
  const Plan plan{memory_of(to, size), memory_of(from, size), stream, pace};
  for (Operand* side : {&to, &from}) {
    const Twinned part =
        (side == &to ? plan.to : plan.from) == Memory::kRegistered ? twinned_of(side->address, size) : Twinned();
    if (part.size < std::min(size, kChunkBytes / 4)) continue;
    const auto copy_part = [&](size_t at, size_t count) {
      return count == 0 ? CUDA_SUCCESS
                        : copy_linear({to.address + at, to.is_on_device}, {from.address + at, from.is_on_device}, count,
                                      stream, pace);
    };
    // The end comes first, so that a copy that reaches too far fails before anything is copied.
    check(copy_part(part.offset + part.size, size - part.offset - part.size));
    const CUdeviceptr own = std::exchange(side->address, part.twin - part.offset);
    check(copy_part(part.offset, part.size));
    side->address = own;
    return copy_part(0, part.offset);
  }
  const bool is_upload = needs_staging(plan.from);
  const auto* source = reinterpret_cast<const std::byte*>(from.address);
  const auto* target = reinterpret_cast<const std::byte*>(to.address);
  if (is_upload && needs_staging(plan.to))
    return copy_on_host(plan, HostRegion::linear(target, size), HostRegion::linear(source, size));
  if (!is_upload && !needs_staging(plan.to)) {
    send_copy({to.address, from.address, size, 0, 0, stream});
    return finish(plan);
  }
  if (plan.to == Memory::kDevice && size <= kMostInlineCopyBytes && timing_of(plan, true) == Timing::kAtCall) {
    await_source(plan);
    send_copy({to.address, 0, size, 0, 0, stream}, source);
    return finish(plan);
  }
  require_plausible(static_cast<double>(size));
  const Settings& settings = Client::get().connection.settings();
  const bool is_dedicated = settings.dedicated_streams && size > kChunkBytes &&
                            timing_of(plan, is_upload) == Timing::kAtCall && !is_capturing(stream);
  const bool waits_on_host = is_dedicated && settings.event_sync == "1";
  if (waits_on_host) check(Client::get().await_stream(stream));
  const auto enqueue = [&](size_t chunk, CUdeviceptr staged) {
    const size_t at = chunk * kChunkBytes;
    const size_t count = std::min(kChunkBytes, size - at);
    const LinearCopy::Lane lane = !is_dedicated               ? LinearCopy::kClients
                                  : at == 0 && !waits_on_host ? LinearCopy::kDedicatedAfterClients
                                                              : LinearCopy::kDedicated;
    send_copy(is_upload ? LinearCopy{to.address + at, staged, count, size - at, 0, stream, lane}
                        : LinearCopy{staged, from.address + at, count, 0, size - at, stream, lane});
  };
  return copy_staged(plan,
                     {StagedCopy::cut(HostRegion::linear(is_upload ? source : target, size), kChunkBytes), enqueue});
}

CUresult copy_box(BoxCopy copy, Pace pace) {
  CUDA_MEMCPY3D_PEER& box = copy.box;
  for (const Side& side : {Side::source(box), Side::target(box)}) side.prefer_twin(box);
  const Plan plan{Side::target(box).memory(box), Side::source(box).memory(box), copy.stream, pace};
  if (!needs_staging(plan.from) && !needs_staging(plan.to)) {
    send_copy(copy);
    return finish(plan);
  }
  require_plausible(static_cast<double>(box.WidthInBytes) * static_cast<double>(box.Height) *
                    static_cast<double>(box.Depth));
  if (needs_staging(plan.from) && needs_staging(plan.to))
    return copy_on_host(plan, Side::target(box).region(box), Side::source(box).region(box));
  return copy_staged(plan, chunks_of(copy, needs_staging(plan.from)));
}

void make_reachable(CUDA_MEMCPY3D& box) {
  auto sides = std::bit_cast<CUDA_MEMCPY3D_PEER>(box);
  for (const Side& side : {Side::source(sides), Side::target(sides)}) {
    side.prefer_twin(sides, true);
    if (needs_staging(side.memory(sides))) refuse("a graph's copy node on pageable memory");
  }
  box = std::bit_cast<CUDA_MEMCPY3D>(sides);
}

}  // namespace calrun::shim::cuda

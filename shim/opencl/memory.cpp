// Making, querying and releasing buffers, images, pipes and samplers.

#include "shim/opencl/memory.h"

#include <unistd.h>

#include "shim/opencl/marshallers.h"

namespace calrun::shim::opencl {
namespace {

constexpr cl_mem_flags kHostMemoryFlags = CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR;
// Above this, the driver gets to reject a size before the shim reads that much of the application's memory.
constexpr size_t kLargestUnprobed = size_t{16} << 20;

constexpr size_t kLargestSmall = size_t{1} << 20;

// A buffer or an image to be made.
struct Recipe {
  cl_context context;
  // Empty for the calls that take none.
  std::optional<const cl_mem_properties*> properties;
  cl_mem_flags flags;
  size_t size;
  std::optional<NewImage> image = {};
};

Ref<_cl_mem> create_in_worker(const Recipe& recipe, cl_mem_flags flags, const BlockRef& host,
                              const void* address = nullptr) {
  Call call(recipe.image ? Op::kCreateImage : Op::kCreateBuffer);
  auto memory = call.client().make<_cl_mem>(recipe.context);
  call.put_value(
      NewMemory{memory->id, recipe.context->id, flags, recipe.properties ? 1U : 0U, host, number_of(address)});
  call.put_properties(recipe.properties.value_or(nullptr));
  recipe.image ? call.put_value(*recipe.image) : call.put_value(recipe.size);
  // Without a limit, a small buffer fails only where the whole device is full, which drivers may also tell at its use.
  const bool is_plain = !recipe.image && !recipe.properties && host.segment == 0 && address == nullptr;
  Client& client = call.client();
  if (is_plain && recipe.size <= kLargestSmall && !client.connection.has_memory_limit()) {
    require_success(client.post_if_validated(
        call.command(),
        ValidationKey().add(recipe.context->id.bits(), flags).add(static_cast<uint64_t>(Op::kCreateBuffer))));
  } else {
    call.send();
  }
  memory->is_bound = true;
  return memory;
}

// The shim checks a command's bounds, so of a size only its magnitude can sway the driver.
uint64_t traits_of(const _cl_mem& memory) {
  return ValidationKey()
      .add(memory.flags, magnitude_of(memory.size) << 1 | (memory.size > memory.context->largest_constant ? 1 : 0))
      .digest();
}

uint64_t alignment_of(size_t origin) { return std::min(std::countr_zero(origin), 16); }

Ref<_cl_mem> described(Ref<_cl_mem> memory, const Recipe& recipe, void* host_ptr) {
  memory->flags = recipe.flags;
  memory->size = recipe.size;
  memory->traits = traits_of(*memory);
  if ((recipe.flags & CL_MEM_USE_HOST_PTR) != 0) memory->host_pointer = static_cast<std::byte*>(host_ptr);
  return memory;
}

// The driver checks the same, but only a pointer that passes may be read.
void check_host_pointer(cl_mem_flags flags, const void* host_ptr) {
  require((flags & CL_MEM_USE_HOST_PTR) == 0 || (flags & kHostMemoryFlags) == CL_MEM_USE_HOST_PTR, CL_INVALID_VALUE);
  require((host_ptr != nullptr) == ((flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR)) != 0), CL_INVALID_HOST_PTR);
}

// Whether its storage is to be a shadow, which the driver gets as its host pointer. Maps then copy nothing.
bool wants_shadow(const Recipe& recipe) {
  if (recipe.image || (recipe.flags & CL_MEM_USE_HOST_PTR) != 0) return false;
  // On a discrete device the driver's own choice for CL_MEM_ALLOC_HOST_PTR is pinned memory, and ours would be
  // pageable.
  if ((recipe.flags & CL_MEM_ALLOC_HOST_PTR) != 0) return !recipe.context->is_discrete;
  return recipe.context->is_on_host && recipe.size > kLargestSmall;
}

Ref<_cl_mem> create(const Recipe& recipe, void* host_ptr, size_t readable_bytes) {
  Connection& connection = Client::get().connection;
  const bool uses_host = (recipe.flags & CL_MEM_USE_HOST_PTR) != 0;
  DeviceMemory& device_memory = Client::get().device_memory();
  const auto allocation = device_memory.find(host_ptr, recipe.size);
  if (allocation && (uses_host || !allocation->is_mapped())) {
    device_memory.use(host_ptr);
    auto memory = described(create_in_worker(recipe, recipe.flags, {}, host_ptr), recipe, host_ptr);
    memory->is_adopted = uses_host && allocation->migrating;
    return memory;
  }
  bool is_shadowed = wants_shadow(recipe);
  // Shared virtual memory and mapped buffers are shared already.
  std::optional<BlockRef> host =
      host_ptr != nullptr && !is_shadowed ? connection.segments().locate(host_ptr, recipe.size) : std::nullopt;
  if (!host && (is_shadowed || host_ptr != nullptr) && recipe.size > kLargestUnprobed && !recipe.image)
    create_in_worker(recipe, recipe.flags & ~kHostMemoryFlags, {});

  Block block;
  std::shared_ptr<Adoption> adoption;
  if (!host && uses_host) {
    const auto supply = [&](size_t size) { return Block(connection.staging(), size); };
    adoption = Adoption::of({static_cast<std::byte*>(host_ptr), readable_bytes}, supply, recipe.size);
    adoption->merge();
    host = connection.segments().locate(adoption->twin_of(host_ptr), recipe.size);
  } else if (!host && (is_shadowed || host_ptr != nullptr)) {
    // Brings back the shadows of buffers that have gone.
    connection.drain();
    try {
      block = Block(connection.staging(), std::max<size_t>(recipe.size, is_shadowed ? getpagesize() : 0));
      if (host_ptr != nullptr) std::memcpy(block.data(), host_ptr, readable_bytes);
      host = block.ref();
    } catch (const Error&) {
      // This process's limits need not hold back a buffer that it may never map.
      if ((recipe.flags & kHostMemoryFlags) != 0) throw;
      is_shadowed = false;
    }
  }
  const cl_mem_flags flags = is_shadowed ? (recipe.flags & ~kHostMemoryFlags) | CL_MEM_USE_HOST_PTR : recipe.flags;
  auto memory = described(create_in_worker(recipe, flags, host.value_or(BlockRef())), recipe, host_ptr);
  if (is_shadowed) remains_of(*memory).shadow = std::move(block);
  memory->is_in_shadow = is_shadowed && recipe.context->is_on_host;
  if (adoption) remains_of(*memory).twin = adoption->twin;
  memory->is_adopted = adoption != nullptr;
  memory->adoption = std::move(adoption);
  return memory;
}

void inherit(_cl_mem& memory, cl_mem parent, size_t origin) {
  memory.parent = parent;
  memory.origin = origin;
  memory.is_adopted = parent->is_adopted;
  memory.adoption = parent->adoption;
  memory.flags |= parent->flags & (kHostMemoryFlags | ((memory.flags & kHostAccessFlags) == 0 ? kHostAccessFlags : 0));
  if (parent->host_pointer != nullptr) memory.host_pointer = parent->host_pointer + origin;
  memory.traits = ValidationKey().add(parent->traits, traits_of(memory)).add(alignment_of(origin)).digest();
}

cl_mem create_buffer(const Recipe& recipe, void* host_ptr) {
  check(recipe.context);
  require(recipe.size != 0, CL_INVALID_BUFFER_SIZE);
  check_host_pointer(recipe.flags, host_ptr);
  return create(recipe, host_ptr, recipe.size).detach();
}

cl_mem create_image(Recipe recipe, const cl_image_format* format, const cl_image_desc* description, void* host_ptr) {
  check(recipe.context);
  require(format != nullptr, CL_INVALID_IMAGE_FORMAT_DESCRIPTOR);
  // Neither extension is advertised, and PoCL 3.1 aborts at them.
  require(description != nullptr && description->num_mip_levels == 0 && description->num_samples == 0,
          CL_INVALID_IMAGE_DESCRIPTOR);
  check_host_pointer(recipe.flags, host_ptr);
  cl_mem parent = description->buffer;
  recipe.image = {*format, *description,
                  parent != nullptr ? check(parent, CL_INVALID_IMAGE_DESCRIPTOR).id : ObjectId()};
  recipe.image->description.buffer = nullptr;
  if (host_ptr != nullptr) {
    // The driver gets to reject the description before the shim reads by it.
    Recipe probe = recipe;
    probe.image->description.image_row_pitch = probe.image->description.image_slice_pitch = 0;
    create_in_worker(probe, recipe.flags & ~kHostMemoryFlags, {});
    recipe.size = ImageLayout::of(*format, *description).bytes();
  }
  auto image = create(recipe, host_ptr, host_ptr != nullptr ? ImageLayout::of(*format, *description).used_bytes() : 0);
  if (parent != nullptr) inherit(*image, parent, 0);
  const ImageLayout layout = ImageLayout::of(*format, *description);
  image->image = image->host_pointer != nullptr ? layout : layout.with(layout.extent, 0, 0);
  image->size = image->image->bytes();
  image->traits =
      ValidationKey().add(image->traits).add(bytes_of(*format)).add(layout.type).add(bytes_of(layout.extent)).digest();
  return image.detach();
}

cl_image_desc describe(cl_mem_object_type type, const Triple& extent, size_t row_pitch, size_t slice_pitch) {
  cl_image_desc description{};
  description.image_type = type;
  description.image_width = extent[0];
  description.image_height = extent[1];
  description.image_depth = extent[2];
  description.image_row_pitch = row_pitch;
  description.image_slice_pitch = slice_pitch;
  return description;
}

}  // namespace

MemoryRemains& remains_of(_cl_mem& memory) {
  const std::lock_guard lock(memory.mutex);
  if (!memory.remains) memory.remains = std::make_shared<MemoryRemains>();
  return *memory.remains;
}

void release_in_worker(_cl_mem& memory) {
  Client& client = *memory.owner;
  Connection& connection = client.connection;
  const std::shared_ptr<MemoryRemains> remains = memory.remains;
  // Before any destructor callback, which may free the memory. Commands that still use it have their own hold.
  if (std::exchange(memory.adoption, nullptr)) connection.drain();
  if (!remains) return client.post(Op::kRelease, memory.id);

  const auto destroyed = std::make_shared<Completion>(connection.completions());
  if (remains->destructors.empty()) {
    // A large shadow should not wait for the next synchronisation.
    const Queueing queueing = memory.size > kLargestSmall ? Queueing::kUrgentHostCopy : Queueing::kHostCopy;
    return client.post(Op::kReleaseMemory, memory.id,
                       connection.host_copies().expect(destroyed->token(queueing), [destroyed, remains](int32_t) {}));
  }
  const Token token =
      connection.callback(destroyed, [remains, handle = &memory](int32_t) { remains->destructors.run(handle); });
  // Drivers run them within the release of an idle object, on the caller's thread, and programs rely on it.
  remains->destructors.run_if(&memory, [&] {
    client.call(Op::kReleaseMemory, memory.id, token);
    const bool is_destroyed = destroyed->is_done();
    connection.drain();
    return is_destroyed;
  });
}

cl_mem manual::clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host_ptr,
                              cl_int* /*errcode_ret*/) {
  return create_buffer({context, std::nullopt, flags, size}, host_ptr);
}

cl_mem manual::clCreateBufferWithProperties(cl_context context, const cl_mem_properties* properties, cl_mem_flags flags,
                                            size_t size, void* host_ptr, cl_int* /*errcode_ret*/) {
  return create_buffer({context, properties, flags, size}, host_ptr);
}

std::optional<ValidationKey> key::clCreateSubBuffer(cl_mem buffer, cl_mem_flags flags, const void* buffer_create_info) {
  const auto [origin, size] = *static_cast<const cl_buffer_region*>(buffer_create_info);
  if (size == 0 || size > buffer->size || origin > buffer->size - size) return std::nullopt;
  return ValidationKey().add(buffer->context->id.bits(), buffer->traits).add(flags, alignment_of(origin));
}

std::optional<ValidationKey> key::clCreateSampler(cl_context context, cl_bool normalized_coords,
                                                  cl_addressing_mode addressing_mode, cl_filter_mode filter_mode) {
  return ValidationKey().add(context->id.bits(), normalized_coords).add(addressing_mode, filter_mode);
}

cl_mem manual::clCreateSubBuffer(cl_mem buffer, cl_mem_flags flags, cl_buffer_create_type buffer_create_type,
                                 const void* buffer_create_info, cl_int* errcode_ret) {
  // What another type's information looks like is anybody's guess, so it is not read.
  const auto* region = static_cast<const cl_buffer_region*>(
      buffer_create_type == CL_BUFFER_CREATE_TYPE_REGION ? buffer_create_info : nullptr);
  check(buffer);
  require(region != nullptr, CL_INVALID_VALUE);
  cl_mem part = forward::clCreateSubBuffer(buffer, flags, buffer_create_type, region, errcode_ret);
  part->flags = flags;
  part->size = region->size;
  inherit(*part, buffer, region->origin);
  return part;
}

cl_mem manual::clCreateImage(cl_context context, cl_mem_flags flags, const cl_image_format* image_format,
                             const cl_image_desc* image_desc, void* host_ptr, cl_int* /*errcode_ret*/) {
  return create_image({context, std::nullopt, flags, 0}, image_format, image_desc, host_ptr);
}

cl_mem manual::clCreateImageWithProperties(cl_context context, const cl_mem_properties* properties, cl_mem_flags flags,
                                           const cl_image_format* image_format, const cl_image_desc* image_desc,
                                           void* host_ptr, cl_int* /*errcode_ret*/) {
  return create_image({context, properties, flags, 0}, image_format, image_desc, host_ptr);
}

cl_mem manual::clCreateImage2D(cl_context context, cl_mem_flags flags, const cl_image_format* image_format,
                               size_t image_width, size_t image_height, size_t image_row_pitch, void* host_ptr,
                               cl_int* errcode_ret) {
  const cl_image_desc description = describe(CL_MEM_OBJECT_IMAGE2D, {image_width, image_height, 1}, image_row_pitch, 0);
  return manual::clCreateImage(context, flags, image_format, &description, host_ptr, errcode_ret);
}

cl_mem manual::clCreateImage3D(cl_context context, cl_mem_flags flags, const cl_image_format* image_format,
                               size_t image_width, size_t image_height, size_t image_depth, size_t image_row_pitch,
                               size_t image_slice_pitch, void* host_ptr, cl_int* errcode_ret) {
  const cl_image_desc description =
      describe(CL_MEM_OBJECT_IMAGE3D, {image_width, image_height, image_depth}, image_row_pitch, image_slice_pitch);
  return manual::clCreateImage(context, flags, image_format, &description, host_ptr, errcode_ret);
}

cl_int manual::clSetMemObjectDestructorCallback(cl_mem memobj, void(CL_CALLBACK* pfn_notify)(cl_mem, void*),
                                                void* user_data) {
  remains_of(check(memobj)).destructors.add(pfn_notify, user_data);
  return CL_SUCCESS;
}

cl_int manual::clGetMemObjectInfo(cl_mem memobj, cl_mem_info param_name, size_t param_value_size, void* param_value,
                                  size_t* param_value_size_ret) {
  const InfoTarget target{param_value_size, param_value, param_value_size_ret};
  const auto query = forward::clGetMemObjectInfo;
  check(memobj);
  switch (param_name) {
    case CL_MEM_HOST_PTR:
      return target.give(memobj->host_pointer);
    case CL_MEM_ASSOCIATED_MEMOBJECT:
      return target.give(memobj->parent.get());
    case CL_MEM_MAP_COUNT: {
      const std::lock_guard lock(memobj->mutex);
      return target.give(static_cast<cl_uint>(memobj->mappings.size()));
    }
    case CL_MEM_FLAGS: {
      // Shim and worker choose the driver's host memory.
      const auto flags = info<cl_mem_flags>(query, memobj, param_name);
      return target.give(
          (flags & kHostMemoryFlags) != 0 ? (flags & ~kHostMemoryFlags) | (memobj->flags & kHostMemoryFlags) : flags);
    }
    case CL_MEM_USES_SVM_POINTER:
      // The driver knows only the slab that the allocation is carved from.
      info<cl_bool>(query, memobj, param_name);
      return target.give(cl_bool{memobj->owner->is_svm(memobj->host_pointer) ? 1U : 0U});
    case CL_MEM_SIZE:
      // Libraries ask this before every launch.
      if (!memobj->image && memobj->size != 0) return target.give(memobj->size);
      [[fallthrough]];
    default:
      return answer(target, query, memobj, param_name, CL_MEM_CONTEXT, CL_MEM_REFERENCE_COUNT);
  }
}

cl_int manual::clGetImageInfo(cl_mem image, cl_image_info param_name, size_t param_value_size, void* param_value,
                              size_t* param_value_size_ret) {
  const InfoTarget target{param_value_size, param_value, param_value_size_ret};
  if (param_name == CL_IMAGE_BUFFER && check(image).image) return target.give(image->parent.get());
  return target.forward_to(forward::clGetImageInfo, image, param_name);
}

cl_int manual::clGetSamplerInfo(cl_sampler sampler, cl_sampler_info param_name, size_t param_value_size,
                                void* param_value, size_t* param_value_size_ret) {
  return answer({param_value_size, param_value, param_value_size_ret}, forward::clGetSamplerInfo, sampler, param_name,
                CL_SAMPLER_CONTEXT, CL_SAMPLER_REFERENCE_COUNT);
}

}  // namespace calrun::shim::opencl

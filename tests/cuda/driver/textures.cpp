// Texture and surface objects. Kernels read the first 32 bits of the nearest texel of the first level.

#include <cmath>

#include "tests/cuda/driver/modules.h"

namespace calrun::test_driver {
namespace {

struct Texels {
  CUdeviceptr at(size_t x, size_t y) const { return base + y * pitch + x * element_size; }

  CUdeviceptr base = 0;
  size_t element_size = 0;
  size_t width = 0;
  size_t height = 0;
  size_t pitch = 0;
};

struct Texture : ObjectWith<CUtexObject, CUDA_ERROR_INVALID_VALUE> {
  Texels texels;
  CUDA_RESOURCE_DESC resource{};
  CUDA_TEXTURE_DESC sampling{};
  std::optional<CUDA_RESOURCE_VIEW_DESC> view;
};

struct Surface : ObjectWith<CUsurfObject, CUDA_ERROR_INVALID_VALUE> {
  Texels texels;
  CUDA_RESOURCE_DESC resource{};
};

Texels texels_of(const Array& array) {
  return {array.region->base, array.element_size, array.shape.Width, array.rows(), array.pitch()};
}

Texels texels_of(const CUDA_RESOURCE_DESC& resource) {
  require(resource.flags == 0);
  const auto& [array, mipmap, linear, pitched] =
      std::tie(resource.res.array, resource.res.mipmap, resource.res.linear, resource.res.pitch2D);
  if (resource.resType == CU_RESOURCE_TYPE_ARRAY) return texels_of(*lookup<Array>(array.hArray));
  if (resource.resType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY) {
    return texels_of(*lookup<MipmappedArray>(mipmap.hMipmappedArray)->levels.front());
  }
  // The two begin alike.
  Texels texels{linear.devPtr, element_size(linear.format, linear.numChannels)};
  if (resource.resType == CU_RESOURCE_TYPE_LINEAR) {
    texels.width = linear.sizeInBytes / texels.element_size;
    texels.height = 1;
  } else {
    require(resource.resType == CU_RESOURCE_TYPE_PITCH2D && pitched.pitchInBytes % kTexturePitchAlignment == 0);
    require(pitched.width * texels.element_size <= pitched.pitchInBytes);
    texels = {texels.base, texels.element_size, pitched.width, pitched.height, pitched.pitchInBytes};
  }
  require(texels.base % kTextureAlignment == 0 && texels.width > 0 && texels.height > 0);
  region_holding(texels.base, texels.at(texels.width, texels.height - 1) - texels.base);
  return texels;
}

template <typename T>
std::shared_ptr<T> lookup_for_kernel(typename T::Handle handle) {
  const std::lock_guard lock(process().lock);
  auto object = try_lookup<T>(handle);
  require(object != nullptr, CUDA_ERROR_ILLEGAL_ADDRESS);
  return object;
}

// Nothing for the border.
std::optional<size_t> texel_index(float coordinate, long size, const CUDA_TEXTURE_DESC& sampling, int axis) {
  const bool normalised = sampling.flags & CU_TRSF_NORMALIZED_COORDINATES;
  const CUaddress_mode mode = sampling.addressMode[axis];
  const auto index = static_cast<long>(std::floor(normalised ? coordinate * size : coordinate));
  if (mode == CU_TR_ADDRESS_MODE_BORDER && (index < 0 || index >= size)) return std::nullopt;
  if (!normalised || mode == CU_TR_ADDRESS_MODE_CLAMP) return std::clamp(index, 0L, size - 1);
  const long folded = (index % (2 * size) + 2 * size) % (2 * size);
  return mode == CU_TR_ADDRESS_MODE_MIRROR && folded >= size ? 2 * size - 1 - folded : folded % size;
}

float read_texel(Window& window, const Texels& texels, size_t x, size_t y) {
  float value = 0;
  const size_t size = std::min(texels.element_size, sizeof(value));
  memcpy(&value, window.at(texels.at(x, y), size, Access::kRead), size);
  return value;
}

}  // namespace

float fetch_texel(Window& window, CUtexObject handle, int index) {
  const Texels texels = lookup_for_kernel<Texture>(handle)->texels;
  return static_cast<size_t>(index) < texels.width ? read_texel(window, texels, index, 0) : 0;
}

float sample_texture(Window& window, CUtexObject handle, float x, float y) {
  const auto texture = lookup_for_kernel<Texture>(handle);
  const auto column = texel_index(x, texture->texels.width, texture->sampling, 0);
  const auto row = texel_index(y, texture->texels.height, texture->sampling, 1);
  return column && row ? read_texel(window, texture->texels, *column, *row) : texture->sampling.borderColor[0];
}

std::byte* surface_element(Window& window, CUsurfObject handle, size_t x_bytes, size_t y, size_t size) {
  const Texels texels = lookup_for_kernel<Surface>(handle)->texels;
  require(x_bytes + size <= texels.pitch && y < texels.height, CUDA_ERROR_ILLEGAL_ADDRESS);
  return window.at(texels.at(0, y) + x_bytes, size, Access::kWrite);
}

void cuTexObjectCreate(CUtexObject* handle, const CUDA_RESOURCE_DESC* resource, const CUDA_TEXTURE_DESC* sampling,
                       const CUDA_RESOURCE_VIEW_DESC* view) {
  Context& context = current_context();
  require(handle && resource && sampling && (!view || resource->resType <= CU_RESOURCE_TYPE_MIPMAPPED_ARRAY));
  const auto texture = std::make_shared<Texture>();
  texture->texels = texels_of(*resource);
  texture->resource = *resource;
  texture->sampling = *sampling;
  if (view) texture->view = *view;
  publish(texture, &context, Counted::kYes);
  *handle = texture->handle();
}

void cuTexObjectDestroy(CUtexObject texture) {
  current_context();
  destroy(*lookup<Texture>(texture));
}

void cuTexObjectGetResourceDesc(CUDA_RESOURCE_DESC* resource, CUtexObject texture) {
  required(resource) = lookup<Texture>(texture)->resource;
}

void cuTexObjectGetTextureDesc(CUDA_TEXTURE_DESC* sampling, CUtexObject texture) {
  required(sampling) = lookup<Texture>(texture)->sampling;
}

void cuTexObjectGetResourceViewDesc(CUDA_RESOURCE_VIEW_DESC* view, CUtexObject handle) {
  const auto texture = lookup<Texture>(handle);
  require(texture->view.has_value());
  required(view) = *texture->view;
}

void cuSurfObjectCreate(CUsurfObject* handle, const CUDA_RESOURCE_DESC* resource) {
  Context& context = current_context();
  require(handle && required(resource).resType == CU_RESOURCE_TYPE_ARRAY);
  require(lookup<Array>(resource->res.array.hArray)->shape.Flags & CUDA_ARRAY3D_SURFACE_LDST);
  const auto surface = std::make_shared<Surface>();
  surface->texels = texels_of(*resource);
  surface->resource = *resource;
  publish(surface, &context, Counted::kYes);
  *handle = surface->handle();
}

void cuSurfObjectDestroy(CUsurfObject surface) {
  current_context();
  destroy(*lookup<Surface>(surface));
}

void cuSurfObjectGetResourceDesc(CUDA_RESOURCE_DESC* resource, CUsurfObject surface) {
  required(resource) = lookup<Surface>(surface)->resource;
}

}  // namespace calrun::test_driver

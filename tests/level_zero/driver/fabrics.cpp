// A vertex for each device, and an edge between any two.

#include <cstring>

#include "tests/level_zero/driver/devices.h"

namespace calrun::ze_test {
namespace {

struct Vertex : ObjectWith<ze_fabric_vertex_handle_t> {
  const Device* device = nullptr;
};

struct Edge : ObjectWith<ze_fabric_edge_handle_t> {
  std::array<std::shared_ptr<Vertex>, 2> ends;
};

struct Fabric {
  std::map<const Device*, std::shared_ptr<Vertex>> vertices;
  std::map<std::array<std::shared_ptr<Vertex>, 2>, std::shared_ptr<Edge>> edges;
};

ze_fabric_vertex_handle_t vertex_of(const Device* device) {
  auto& vertex = the<Fabric>().vertices[device];
  if (!vertex) add_object(vertex = std::make_shared<Vertex>());
  vertex->device = device;
  return vertex->handle();
}

void give_vertices(const std::vector<const Device*>& devices, uint32_t* count, ze_fabric_vertex_handle_t* out) {
  for (uint32_t i = 0, n = wanted(count, out, devices.size()); i < n; ++i) out[i] = vertex_of(devices[i]);
}

}  // namespace

void zeFabricVertexGetExp(ze_driver_handle_t handle, uint32_t* count, ze_fabric_vertex_handle_t* out) {
  give_vertices(lookup<Driver>(handle)->devices, count, out);
}

void zeFabricVertexGetSubVerticesExp(ze_fabric_vertex_handle_t handle, uint32_t* count,
                                     ze_fabric_vertex_handle_t* out) {
  give_vertices(lookup<Vertex>(handle)->device->children, count, out);
}

void zeFabricVertexGetPropertiesExp(ze_fabric_vertex_handle_t handle, ze_fabric_vertex_exp_properties_t* out) {
  const Device& device = *lookup<Vertex>(handle)->device;
  cleared(out).type = device.is_tile ? ZE_FABRIC_VERTEX_EXP_TYPE_SUBDEVICE : ZE_FABRIC_VERTEX_EXP_TYPE_DEVICE;
  out->address.bus = device.pci_address().bus;
}

void zeFabricVertexGetDeviceExp(ze_fabric_vertex_handle_t handle, ze_device_handle_t* out) {
  *out = lookup<Vertex>(handle)->device->handle();
}

void zeDeviceGetFabricVertexExp(ze_device_handle_t handle, ze_fabric_vertex_handle_t* out) {
  *out = vertex_of(lookup<Device>(handle).get());
}

void zeFabricEdgeGetExp(ze_fabric_vertex_handle_t first, ze_fabric_vertex_handle_t second, uint32_t* count,
                        ze_fabric_edge_handle_t* out) {
  const std::array ends = {lookup<Vertex>(first), lookup<Vertex>(second)};
  if (!wanted(count, out, first != second)) return;
  auto& edge = the<Fabric>().edges[ends];
  if (!edge) add_object(edge = std::make_shared<Edge>());
  edge->ends = ends;
  *out = edge->handle();
}

void zeFabricEdgeGetVerticesExp(ze_fabric_edge_handle_t handle, ze_fabric_vertex_handle_t* first,
                                ze_fabric_vertex_handle_t* second) {
  *first = lookup<Edge>(handle)->ends[0]->handle();
  *second = lookup<Edge>(handle)->ends[1]->handle();
}

void zeFabricEdgeGetPropertiesExp(ze_fabric_edge_handle_t handle, ze_fabric_edge_exp_properties_t* out) {
  const auto [first, second] = lookup<Edge>(handle)->ends;
  set_text(cleared(out).model, first->device->card == second->device->card ? "MDFI" : "XeLink");
  out->bandwidth = 26;
  out->bandwidthUnit = ZE_BANDWIDTH_UNIT_BYTES_PER_NANOSEC;
  out->duplexity = ZE_FABRIC_EDGE_EXP_DUPLEXITY_FULL_DUPLEX;
}

}  // namespace calrun::ze_test

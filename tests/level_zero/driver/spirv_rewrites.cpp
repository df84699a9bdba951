// Changes to SPIR-V that make up for what PoCL 3.1 and LLVM 15 lack.

#include <utility>

#include "tests/level_zero/driver/spirv_listing.h"

namespace calrun::ze_test {

std::string load_builtins_whole(const std::string& code) {
  struct Place {
    uint32_t variable;
    uint32_t vector_type;
    uint32_t offset;
  };
  Listing listing(code);
  std::set<uint32_t> builtins;
  std::map<uint32_t, uint32_t> pointees, elements, sizes, constants;
  std::map<uint32_t, Place> places;
  std::vector<Instruction> result;
  for (Instruction& line : listing.instructions) {
    if (line.op == spv::kDecorate && line[1] == spv::kBuiltIn) builtins.insert(line[0]);
    if (line.op == spv::kInt) sizes[line[0]] = line[1] / 8;
    if (line.op == spv::kVector) elements[line[0]] = line[1];
    if (line.op == spv::kPointer) pointees[line[0]] = line[2];
    if (line.op == spv::kConstant) constants[line[1]] = line[2];
    if (line.op == spv::kVariable && builtins.contains(line[1]) && elements.contains(pointees[line[0]])) {
      places[line[1]] = {line[1], pointees[line[0]], 0};
    }
    const bool chain = (line.op == spv::kPointerChain || line.op == spv::kInBoundsPointerChain) &&
                       line.operands.size() == 4 && constants.contains(line[3]);
    if ((chain || line.op == spv::kBitcast) && places.contains(line[2])) {
      Place& place = places[line[1]] = places[line[2]];
      if (chain) place.offset += constants[line[3]] * sizes[pointees[line[0]]];
    } else if (line.op == spv::kLoad && places.contains(line[2]) && sizes[line[0]]) {
      const Place& place = places[line[2]];
      const uint32_t whole = listing.header[spv::kBoundWord]++;
      result.push_back({spv::kLoad, {place.vector_type, whole, place.variable}});
      result.push_back({spv::kExtract, {line[0], line[1], whole, place.offset / sizes[line[0]]}});
    } else {
      result.push_back(std::move(line));
    }
  }
  listing.instructions = std::move(result);
  return listing.code();
}

std::string place_variables(const std::string& code, const std::map<uint32_t, const void*>& addresses) {
  if (addresses.empty()) return code;
  Listing listing(code);
  uint32_t& next_id = listing.header[spv::kBoundWord];
  const auto is_long = [](const Instruction& line) { return line.op == spv::kInt && line[1] == 64; };
  const auto is_placed = [&](uint32_t id) { return addresses.contains(id); };
  const auto declared = std::ranges::find_if(listing.instructions, is_long);
  const uint32_t long_type = declared == listing.instructions.end() ? next_id++ : (*declared)[0];

  std::vector<Instruction> result = {{spv::kCapability, {spv::kInt64}}};
  bool has_long = false;
  for (Instruction& line : listing.instructions) {
    const bool replaced = line.op == spv::kVariable && is_placed(line[1]);
    if ((replaced || is_long(line)) && !std::exchange(has_long, true))
      result.push_back({spv::kInt, {long_type, 64, 0}});
    if (replaced) {
      const auto address = reinterpret_cast<uintptr_t>(addresses.at(line[1]));
      result.push_back(
          {spv::kConstant, {long_type, next_id, static_cast<uint32_t>(address), static_cast<uint32_t>(address >> 32)}});
      result.push_back({spv::kSpecOp, {line[0], line[1], spv::kToPointer, next_id++}});
      continue;
    }
    if (is_long(line) || ((line.op == spv::kName || line.op == spv::kDecorate) && is_placed(line[0]))) continue;
    if (line.op == spv::kEntryPoint || line.op == spv::kGroupDecorate) {
      const auto ids = line.operands.begin() + (line.op == spv::kEntryPoint ? 3 + line.text(2).size() / 4 : 1);
      line.operands.erase(std::remove_if(ids, line.operands.end(), is_placed), line.operands.end());
    }
    result.push_back(std::move(line));
  }
  listing.instructions = std::move(result);
  return listing.code();
}

}  // namespace calrun::ze_test

#include "tests/level_zero/driver/spirv.h"

#include <bit>

#include "tests/level_zero/driver/spirv_listing.h"

namespace calrun::ze_test {
namespace {

struct Layout {
  size_t size;
  size_t alignment;
  std::vector<size_t> member_offsets{};
};

class Reader {
 public:
  explicit Reader(std::string_view code) : listing_(code) {
    uint32_t function = 0;
    for (Instruction& line : listing_.instructions) {
      if (line.op >= spv::kBool && line.op <= spv::kPointer) {
        definitions_[line[0]] = &line;
      } else if (line.op == spv::kUndef || (line.op >= spv::kTrue && line.op <= spv::kSpecOp) ||
                 line.op == spv::kVariable) {
        definitions_[line[1]] = &line;
      } else if (line.op == spv::kDecorate) {
        decorations_[{line[0], line[1]}] = &line;
      } else if (line.op == spv::kGroupDecorate) {
        for (size_t i = 1; i < line.operands.size(); ++i) groups_.emplace(line[i], line[0]);
      } else if (line.op == spv::kName) {
        names_[line[0]] = line.text(1);
      } else if (line.op == spv::kFunction) {
        function = line[1];
      } else if (line.op == spv::kParameter) {
        parameter_types_[function].push_back(line[0]);
      }
      if (function) bodies_[function].push_back(&line);
    }
  }

  void specialise(uint32_t constant, const void* value) {
    for (auto& [id, line] : definitions_) {
      const Instruction* mark = decoration(id, spv::kSpecId);
      if (!mark || (*mark)[2] != constant) continue;
      if (line->op == spv::kSpecConstant) {
        memcpy(&line->operands.at(2), value, std::min(layout((*line)[0]).size, (line->operands.size() - 2) * 4));
      } else {
        line->op = *static_cast<const uint8_t*>(value) ? spv::kSpecTrue : spv::kSpecFalse;
      }
    }
  }

  Spirv result() {
    Spirv module{listing_.code(), {}, {}, {}, {}};
    for (const Instruction& line : listing_.instructions) {
      if (line.op == spv::kEntryPoint) module.kernels.push_back(signature(line));
      if (line.op == spv::kVariable && line[2] == spv::kCrossWorkgroup && !decoration(line[1], spv::kBuiltIn)) {
        if (auto found = variable(line)) module.variables.push_back(std::move(*found));
      }
      if (line.op == spv::kDecorate && line[1] == spv::kLinkage && !decoration(line[0], spv::kBuiltIn)) {
        const std::string name = line.text(2);
        if (name.find("__spirv_") != std::string::npos || name.starts_with("llvm.")) continue;
        (line.operands.back() == spv::kImport ? module.imports : module.exports).insert(name);
      }
    }
    return module;
  }

 private:
  const Instruction& definition(uint32_t id) const { return *definitions_.at(id); }

  const Instruction* decoration(uint32_t id, uint32_t kind) const {
    if (const auto found = decorations_.find({id, kind}); found != decorations_.end()) return found->second;
    for (auto [group, end] = groups_.equal_range(id); group != end; ++group) {
      if (const auto found = decorations_.find({group->second, kind}); found != decorations_.end())
        return found->second;
    }
    return nullptr;
  }

  // By the rules of OpenCL C.
  Layout layout(uint32_t id) const {
    const Instruction& type = definition(id);
    if (type.op == spv::kBool) return {1, 1};
    if (type.op == spv::kInt || type.op == spv::kFloat) return {(type[1] + 7) / 8, std::max((type[1] + 7) / 8, 1U)};
    if (type.op == spv::kVector || type.op == spv::kArray) {
      const Layout element = layout(type[1]);
      if (type.op == spv::kArray) return {element.size * definition(type[2])[2], element.alignment};
      return {element.size * std::bit_ceil(type[2]), element.alignment * std::bit_ceil(type[2])};
    }
    if (type.op != spv::kStruct) return {sizeof(void*), sizeof(void*)};
    Layout whole{0, 1};
    for (size_t i = 1; i < type.operands.size(); ++i) {
      const Layout member = layout(type[i]);
      const size_t alignment = decoration(id, spv::kPacked) ? 1 : member.alignment;
      whole.member_offsets.push_back(round_up(whole.size, alignment));
      whole.size = whole.member_offsets.back() + member.size;
      whole.alignment = std::max(whole.alignment, alignment);
    }
    whole.size = round_up(whole.size, whole.alignment);
    return whole;
  }

  // False if the value needs computing, as an address does.
  bool write_constant(uint32_t id, std::string& bytes, size_t offset) const {
    const Instruction& value = definition(id);
    if (value.op == spv::kSpecOp || value.op == spv::kVariable) return false;
    if (value.op == spv::kTrue || value.op == spv::kSpecTrue) bytes.at(offset) = 1;
    if (value.op == spv::kConstant || value.op == spv::kSpecConstant) {
      const size_t size = std::min(layout(value[0]).size, (value.operands.size() - 2) * 4);
      bytes.replace(offset, size, reinterpret_cast<const char*>(&value.operands.at(2)), size);
    }
    if (value.op != spv::kComposite && value.op != spv::kSpecComposite) return true;
    const std::vector<size_t> offsets = layout(value[0]).member_offsets;
    for (size_t i = 0; i + 2 < value.operands.size(); ++i) {
      const size_t at = offsets.empty() ? i * layout(definition(value[0])[1]).size : offsets.at(i);
      if (!write_constant(value[i + 2], bytes, offset + at)) return false;
    }
    return true;
  }

  std::optional<Variable> variable(const Instruction& line) {
    const Instruction* linkage = decoration(line[1], spv::kLinkage);
    const Instruction* alignment = decoration(line[1], spv::kAlignment);
    Variable found{line[1], linkage ? linkage->text(2) : names_[line[1]],
                   linkage && linkage->operands.back() == spv::kImport, alignment ? (*alignment)[2] : 0,
                   std::string(layout(definition(line[0])[2]).size, '\0')};
    if (line.operands.size() > 3 && !write_constant(line[3], found.initial_value, 0)) return std::nullopt;
    return found;
  }

  Parameter parameter(uint32_t id) const {
    const Instruction& type = definition(id);
    if (type.op == spv::kImage) return {Parameter::kImage};
    if (type.op == spv::kSampler) return {Parameter::kSampler};
    if (type.op != spv::kPointer) return {Parameter::kValue, layout(id).size};
    // This is how a structure is passed by value.
    if (type[1] == spv::kPrivate) return {Parameter::kValue, layout(type[2]).size};
    return {type[1] == spv::kWorkgroup ? Parameter::kLocal : Parameter::kPointer};
  }

  // The local variables that a function and its callees name. A literal may be mistaken for one.
  size_t local_memory(uint32_t id, std::set<uint32_t>& seen) const {
    if (const auto found = definitions_.find(id); found != definitions_.end()) {
      const Instruction& line = *found->second;
      const bool local = line.op == spv::kVariable && line[2] == spv::kWorkgroup && seen.insert(id).second;
      return local ? layout(definition(line[0])[2]).size : 0;
    }
    if (!bodies_.contains(id) || !seen.insert(id).second) return 0;
    size_t total = 0;
    for (const Instruction* line : bodies_.at(id)) {
      for (const uint32_t operand : line->operands) {
        if (line->op == spv::kCall || !bodies_.contains(operand)) total += local_memory(operand, seen);
      }
    }
    return total;
  }

  Signature signature(const Instruction& entry) {
    Signature kernel{entry.text(2)};
    for (const uint32_t type : parameter_types_[entry[1]]) kernel.parameters.push_back(parameter(type));
    std::set<uint32_t> seen;
    kernel.local_memory = local_memory(entry[1], seen);
    for (const Instruction& mode : listing_.instructions) {
      if (mode.op != spv::kExecutionMode || mode[0] != entry[1]) continue;
      if (mode[1] == spv::kSubgroupSize) kernel.required_subgroup = mode[2];
      if (mode[1] == spv::kLocalSize) kernel.required_group = {mode[2], mode[3], mode[4]};
      if (mode[1] != spv::kLocalSize && mode[1] != spv::kLocalSizeHint) continue;
      if (!kernel.attributes.empty()) kernel.attributes += ' ';
      kernel.attributes += mode[1] == spv::kLocalSize ? "reqd_work_group_size(" : "work_group_size_hint(";
      kernel.attributes +=
          std::to_string(mode[2]) + "," + std::to_string(mode[3]) + "," + std::to_string(mode[4]) + ")";
    }
    return kernel;
  }

  Listing listing_;
  std::map<uint32_t, Instruction*> definitions_;
  std::map<std::pair<uint32_t, uint32_t>, const Instruction*> decorations_;
  std::multimap<uint32_t, uint32_t> groups_;
  std::map<uint32_t, std::string> names_;
  std::map<uint32_t, Words> parameter_types_;
  std::map<uint32_t, std::vector<const Instruction*>> bodies_;
};

}  // namespace

Spirv read_spirv(std::string_view code, const ze_module_constants_t* constants) {
  try {
    Reader reader(code);
    for (uint32_t i = 0; constants && i < constants->numConstants; ++i) {
      reader.specialise(constants->pConstantIds[i], constants->pConstantValues[i]);
    }
    return reader.result();
  } catch (const std::out_of_range&) {
    throw BuildError("The SPIR-V lacks an operand or a definition.");
  }
}

}  // namespace calrun::ze_test

#include "shim/core/spirv.h"

#include <algorithm>
#include <utility>
#include "shim/core/call_graph.h"

namespace calrun::shim {
namespace {

constexpr uint32_t kSpirvMagic = 0x07230203;
constexpr size_t kHeaderWords = 5;

// From the SPIR-V specification, and that of OpenCL's instructions.
enum Opcode : uint16_t {
  kExtInst = 12,
  kEntryPoint = 15,
  kTypeBool = 20,
  kTypeInt = 21,
  kTypeFloat = 22,
  kSpecTrue = 48,
  kSpecConstant = 50,
  kFunction = 54,
  kFunctionCall = 57,
  kDecorate = 71,
  kLabel = 248,
  kFunctionPointerCall = 5601
};
constexpr uint32_t kSpecId = 1;
constexpr uint32_t kPrintf = 184;

CodeFacts facts_of_spirv(Bytes code) {
  std::vector<uint32_t> words(code.size() / 4);
  std::memcpy(words.data(), code.data(), words.size() * 4);
  CodeFacts facts;
  std::map<uint32_t, uint32_t> id_of_result;
  std::map<uint32_t, size_t> size_of_type;
  std::map<uint32_t, std::string> kernels;
  CallGraph<uint32_t> calls;
  // Those that print, or whose callees or bodies are unknown.
  std::set<uint32_t> doubtful;
  uint32_t function = 0;
  bool has_body = false;
  size_t at = kHeaderWords;
  for (size_t length = 0; at < words.size(); at += length) {
    length = words[at] >> 16;
    if (length == 0 || length > words.size() - at) break;
    const auto operand = [&](size_t number) { return number < length ? words[at + number] : 0; };
    const auto opcode = static_cast<uint16_t>(words[at]);
    if (opcode == kDecorate && operand(2) == kSpecId) id_of_result[operand(1)] = operand(3);
    if (opcode == kTypeBool) size_of_type[operand(1)] = 1;
    if (opcode == kTypeInt || opcode == kTypeFloat) size_of_type[operand(1)] = std::min<size_t>(operand(2) / 8, 8);
    if (opcode >= kSpecTrue && opcode <= kSpecConstant && id_of_result.contains(operand(2))) {
      facts.constant_sizes[id_of_result[operand(2)]] = size_of_type[operand(1)];
    }
    if (opcode == kEntryPoint && length > 3) {
      const auto* name = reinterpret_cast<const char*>(&words[at + 3]);
      kernels[operand(2)].assign(name, strnlen(name, (length - 3) * 4));
    }
    if (opcode == kFunction) {
      doubtful.insert(function = operand(2));
      has_body = false;
    }
    if (opcode == kLabel && !std::exchange(has_body, true)) doubtful.erase(function);
    if (opcode == kFunctionCall) calls.add_call(function, operand(3));
    const bool prints = opcode == kExtInst && operand(4) == kPrintf;
    if (prints || opcode == kFunctionPointerCall) doubtful.insert(function);
    facts.may_print = facts.may_print || prints;
  }
  const std::set<uint32_t> loud = calls.callers_of({doubtful.begin(), doubtful.end()});
  for (const auto& [id, name] : kernels) {
    if (!loud.contains(id)) facts.quiet_kernels.insert(name);
  }
  facts.is_spirv = at == words.size() && at > kHeaderWords && words[1] >> 16 == 1 && code.size() % 4 == 0;
  return facts;
}

}  // namespace

CodeFacts facts_of(Bytes code) {
  if (code.empty()) return {};
  const auto* spirv = static_cast<const std::byte*>(memmem(code.data(), code.size(), &kSpirvMagic, sizeof kSpirvMagic));
  CodeFacts facts = spirv != nullptr ? facts_of_spirv(code.subspan(spirv - code.data())) : CodeFacts();
  if (spirv == code.data()) return facts;
  facts.is_spirv = false;
  facts.quiet_kernels.clear();
  // Every PoCL binary has names such as printf_buffer, whether it prints or not.
  const std::string_view letters(reinterpret_cast<const char*>(code.data()), code.size());
  for (size_t at = 0; !facts.may_print && (at = letters.find("printf", at)) != std::string_view::npos;)
    facts.may_print = !letters.substr(at += std::strlen("printf")).starts_with('_');
  return facts;
}

}  // namespace calrun::shim

#pragma once

// A SPIR-V module as a list of instructions.

#include "tests/level_zero/driver/spirv.h"

namespace calrun::ze_test {

// Numbers from the SPIR-V specification.
namespace spv {
constexpr uint32_t kMagic = 0x07230203;
constexpr size_t kHeaderWords = 5, kBoundWord = 3;
enum Op : uint16_t {
  kUndef = 1,
  kName = 5,
  kEntryPoint = 15,
  kExecutionMode = 16,
  kCapability = 17,
  kBool = 20,
  kInt,
  kFloat,
  kVector,
  kImage = 25,
  kSampler,
  kArray = 28,
  kStruct = 30,
  kPointer = 32,
  kTrue = 41,
  kFalse,
  kConstant,
  kComposite,
  kNull = 46,
  kSpecTrue = 48,
  kSpecFalse,
  kSpecConstant,
  kSpecComposite,
  kSpecOp,
  kFunction = 54,
  kParameter,
  kFunctionEnd,
  kCall,
  kVariable = 59,
  kLoad = 61,
  kPointerChain = 67,
  kInBoundsPointerChain = 70,
  kDecorate = 71,
  kGroupDecorate = 74,
  kExtract = 81,
  kToPointer = 120,
  kBitcast = 124,
};
constexpr uint32_t kSpecId = 1, kPacked = 10, kBuiltIn = 11, kLinkage = 41, kAlignment = 44;
constexpr uint32_t kWorkgroup = 4, kCrossWorkgroup = 5, kPrivate = 7;
constexpr uint32_t kLocalSize = 17, kLocalSizeHint = 18, kSubgroupSize = 35;
constexpr uint32_t kImport = 1, kInt64 = 11;
}  // namespace spv

using Words = std::vector<uint32_t>;

struct Instruction {
  uint32_t op;
  Words operands;

  uint32_t operator[](size_t index) const { return operands.at(index); }
  std::string text(size_t index) const {
    const auto* start = reinterpret_cast<const char*>(&operands.at(index));
    return {start, strnlen(start, (operands.size() - index) * 4)};
  }
};

struct Listing {
  explicit Listing(std::string_view code) {
    Words words(code.size() / 4);
    code.copy(reinterpret_cast<char*>(words.data()), words.size() * 4);
    if (code.size() % 4 || words.size() <= spv::kHeaderWords || words[0] != spv::kMagic) {
      throw BuildError("The input is not SPIR-V.");
    }
    header.assign(words.begin(), words.begin() + spv::kHeaderWords);
    for (size_t at = spv::kHeaderWords, length = 0; at < words.size(); at += length) {
      length = words[at] >> 16;
      if (length == 0 || length > words.size() - at) throw BuildError("The SPIR-V is cut short.");
      instructions.push_back({words[at] & 0xffff, Words(words.begin() + at + 1, words.begin() + at + length)});
    }
  }

  std::string code() const {
    Words words = header;
    for (const auto& [op, operands] : instructions) {
      words.push_back((operands.size() + 1) << 16 | op);
      words.insert(words.end(), operands.begin(), operands.end());
    }
    return {reinterpret_cast<const char*>(words.data()), words.size() * 4};
  }

  Words header;
  std::vector<Instruction> instructions;
};

}  // namespace calrun::ze_test

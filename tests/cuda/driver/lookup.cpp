// Functions, tables and error texts by name.

#include "tests/cuda/driver/calls.h"
#include "tests/cuda/driver/contexts.h"

namespace calrun::test_driver {
namespace {

int answer_for_tests() { return 42; }

struct AnswerTable {
  size_t size = sizeof(AnswerTable);
  int (*answer)() = answer_for_tests;
};

CUresult primary_context_handle(CUcontext* context, CUdevice ordinal) {
  static constexpr CallSite kSite{"primary context table", "", false, true};
  try {
    const Call call(kSite);
    required(context) = device_at(ordinal).primary->handle();
    return CUDA_SUCCESS;
  } catch (...) {
    return report_failure(kSite);
  }
}

struct PrimaryTable {
  size_t size = sizeof(PrimaryTable);
  void* unused = nullptr;
  CUresult (*handle)(CUcontext*, CUdevice) = primary_context_handle;
};

std::string describe_error(CUresult code, const char* name) {
  if (code == CUDA_SUCCESS) return "no error";
  if (code == CUDA_ERROR_INVALID_VALUE) return "invalid argument";
  std::string text = name + strlen("CUDA_ERROR_");
  for (char& letter : text) letter = letter == '_' ? ' ' : static_cast<char>(tolower(letter));
  return text;
}

}  // namespace

void cuDriverGetVersion(int* version) {
  const std::string wanted = setting("CAL_TEST_CUDA_VERSION");
  required(version) = wanted.empty() ? CUDA_VERSION : std::stoi(wanted);
}

void cuGetErrorName(CUresult code, const char** name) {
  required(name) = error_name(code);
  require(*name);
}

void cuGetErrorString(CUresult code, const char** text) {
  static auto& texts = immortal<std::map<CUresult, std::string>>();
  test_driver::cuGetErrorName(code, text);
  *text = texts.emplace(code, describe_error(code, *text)).first->second.c_str();
}

void cuGetProcAddress_v2(const char* name, void** address, int version, cuuint64_t flags,
                         CUdriverProcAddressQueryResult* status) {
  require(name && address && version <= CUDA_VERSION);
  require_flags(flags, CU_GET_PROC_ADDRESS_LEGACY_STREAM | CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  std::vector<const Symbol*> variants;
  bool per_thread = false;
  for (const Symbol& symbol : symbols()) {
    if (strcmp(symbol.base_name, name) != 0) continue;
    variants.push_back(&symbol);
    per_thread |= symbol.per_thread_default_stream && (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  }
  const Symbol* newest = nullptr;
  for (const Symbol* variant : variants) {
    if (variant->per_thread_default_stream != per_thread || variant->first_version > version) continue;
    if (!newest || variant->first_version > newest->first_version) newest = variant;
  }
  *address = newest ? newest->address : nullptr;
  const auto miss =
      variants.empty() ? CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
  set_optional(status, newest ? CU_GET_PROC_ADDRESS_SUCCESS : miss);
}

void cuGetProcAddress(const char* name, void** address, int version, cuuint64_t flags) {
  test_driver::cuGetProcAddress_v2(name, address, version, flags, nullptr);
  require(*address, CUDA_ERROR_NOT_FOUND);
}

// These two tables exist for calrun's own tests. The runtime's are refused, so no cudart program runs here.
void cuGetExportTable(const void** table, const CUuuid* id) {
  static constexpr AnswerTable kAnswerTable;
  static constexpr PrimaryTable kPrimaryTable;
  require(table && id);
  *table = nullptr;
  const std::string text = uuid_text(*id);
  if (text == "7e7e7e7e-7e7e-7e7e-7e7e-7e7e7e7e7e7e") *table = &kAnswerTable;
  if (text == "6bd5fb6c-5bf4-e74a-8987-d93912fd9df9" && setting("CAL_TEST_CUDA_PRIMARY_TABLE") == "1") {
    *table = &kPrimaryTable;
  }
  require(*table);
}

}  // namespace calrun::test_driver

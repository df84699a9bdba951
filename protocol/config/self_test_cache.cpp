#include "protocol/config/self_test_cache.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "protocol/base/files.h"
#include "protocol/base/text.h"

namespace calrun {
namespace {

constexpr std::string_view kPassed = "passed\n";
constexpr std::string_view kFailed = "failed: ";

// Empty if there is no place for it.
std::filesystem::path cache_directory() {
  for (const auto& [variable, below] : {std::pair("XDG_CACHE_HOME", "calrun"), std::pair("HOME", ".cache/calrun")}) {
    if (const char* base = getenv(variable); base != nullptr && *base == '/')
      return std::filesystem::path(base) / below / "self-tests";
  }
  return {};
}

}  // namespace

std::string identity_of_driver(const std::string& description, const Environment& driver_settings) {
  std::string whole = description;
  for (const auto& [name, value] : driver_settings) whole += text("\n{}={}", name, value);
  return text("{:016x}", std::hash<std::string>()(whole));
}

std::optional<std::string> recall_self_test(const std::string& identity) {
  const std::filesystem::path cache = cache_directory();
  std::error_code error;
  if (cache.empty() || !std::filesystem::is_regular_file(cache / identity, error)) return std::nullopt;
  const std::string outcome = read_file(cache / identity, 1024).value_or("");
  if (outcome == kPassed) return "";
  const auto age =
      std::filesystem::file_time_type::clock::now() - std::filesystem::last_write_time(cache / identity, error);
  if (!outcome.starts_with(kFailed) || !outcome.ends_with('\n') || error || age > std::chrono::hours(24))
    return std::nullopt;
  return std::string(trim(outcome.substr(kFailed.size())));
}

void remember_self_test(const std::string& identity, const std::string& failure) {
  const std::filesystem::path cache = cache_directory();
  if (cache.empty()) return;
  std::error_code error;
  std::filesystem::create_directories(cache, error);
  const std::filesystem::path draft = cache / text("{}.{}", identity, getpid());
  std::ofstream(draft) << (failure.empty() ? std::string(kPassed) : text("{}{}\n", kFailed, failure));
  std::filesystem::rename(draft, cache / identity, error);
  std::filesystem::remove(draft, error);
}

void forget_self_tests() {
  std::error_code error;
  if (const std::filesystem::path cache = cache_directory(); !cache.empty()) std::filesystem::remove_all(cache, error);
}

}  // namespace calrun

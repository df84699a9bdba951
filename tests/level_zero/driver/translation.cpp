// SPIR-V to SPIR, which Debian's PoCL takes, by LLVM's programs and through a cache of files.

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "tests/level_zero/driver/opencl.h"

namespace calrun::ze_test {
namespace {

namespace fs = std::filesystem;

// Raise this when the translation changes, because the cache outlives a rebuild.
constexpr int kTranslationVersion = 3;

std::string read_file(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

class Workshop {
 public:
  explicit Workshop(const fs::path& parent) : directory_(parent / "work-XXXXXX") {
    std::error_code ignored;
    fs::create_directories(parent, ignored);
    if (!mkdtemp(directory_.data()))
      throw BuildError("Cannot write to " + parent.string() + "; set CAL_TEST_ZE_CACHE.");
  }
  Workshop(const Workshop&) = delete;
  ~Workshop() {
    std::error_code ignored;
    fs::remove_all(directory_, ignored);
  }

  std::string write(const std::string& contents) {
    std::string path = new_path();
    std::ofstream(path, std::ios::binary) << contents;
    return path;
  }

  // Returns the path of the program's output. The environment is empty, so that nothing is preloaded into it.
  std::string run(std::vector<std::string> command) {
    const std::string log = new_path();
    std::string output = new_path();
    command.insert(command.end(), {"-o", output});
    std::vector<char*> arguments(command.size() + 1);
    std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
    pid_t child = 0;
    int status = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), &arguments.back());
    posix_spawn_file_actions_destroy(&actions);
    // A program that reaps its own children hides the status, and then the output has to tell.
    if (status == 0) TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    if (status != 0 || !fs::exists(output)) throw BuildError(command[0] + " failed.\n" + read_file(log));
    return output;
  }

 private:
  std::string new_path() { return directory_ + "/" + std::to_string(files_++); }

  std::string directory_;
  int files_ = 0;
};

std::string replace_all(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

std::string as_global(const std::string& text) {
  return replace_all(replace_all(text, "addrspace(4)", "addrspace(1)"), "PU3AS4", "PU3AS1");
}

// A CPU has one address space, so a built-in for generic pointers can call its overload for global ones.
std::string call_overload(const std::string& result, const std::string& callee, const std::string& parameters) {
  std::ostringstream body;
  std::ostringstream arguments;
  int count = 0;
  for (const std::string& type : split(parameters, ',')) {
    const bool generic = as_global(type) != type;
    if (generic)
      body << "%g" << count << " = addrspacecast " << type << " %" << count << " to " << as_global(type) << '\n';
    arguments << (count ? ", " : "") << as_global(type) << (generic ? " %g" : " %") << count;
    ++count;
  }
  const bool returns = result != "void ";
  body << (returns ? "%r = " : "") << "call spir_func " << result << callee << arguments.str() << ")\nret " << result
       << (returns ? "%r" : "");
  return body.str();
}

// PoCL 3.1 lacks the built-ins for generic pointers, and the half-precision mad that ze_peak uses without asking.
std::string define_missing_builtins(const std::string& assembly) {
  const std::string prefix = "declare spir_func ";
  std::ostringstream out;
  for (const std::string& line : split(assembly, '\n')) {
    const bool generic = line.find("PU3AS4") != std::string::npos;
    const bool half_mad = line.find("@_Z3madD") != std::string::npos && line.find("half") != std::string::npos;
    if (!line.starts_with(prefix) || !(generic || half_mad)) {
      out << line << '\n';
      continue;
    }
    const size_t name = line.find('@');
    const size_t list = line.find('(', name) + 1;
    const std::string result = line.substr(prefix.size(), name - prefix.size());
    const std::string overload = as_global(line.substr(name, list - name));
    if (assembly.find(overload) == std::string::npos) out << as_global(line) << '\n';
    out << "define internal spir_func " << line.substr(prefix.size()) << " {\nentry:\n";
    if (generic) {
      out << call_overload(result, overload, line.substr(list, line.rfind(')') - list));
    } else {
      out << "%p = fmul " << result << "%0, %1\n%r = fadd " << result << "%p, %2\nret " << result << "%r";
    }
    out << "\n}\n";
  }
  return out.str();
}

}  // namespace

std::string translate(const std::vector<std::string>& modules) {
  std::string key = std::to_string(kTranslationVersion);
  for (const std::string& module : modules) key += module;
  const fs::path cache = setting("CAL_TEST_ZE_CACHE", TRANSLATION_CACHE);
  const fs::path cached = cache / (std::to_string(std::hash<std::string>()(key)) + ".bc");
  if (std::string spir = read_file(cached); !spir.empty()) return spir;

  Workshop workshop(cache);
  const auto clang = [&](std::vector<std::string> options) {
    options.insert(options.begin(), {SPIR_CLANG, "-cc1", "-triple", "spir64-unknown-unknown", "-no-opaque-pointers",
                                     "-disable-llvm-passes"});
    return workshop.run(std::move(options));
  };
  // Clang links only into what it compiles, hence the empty source. Of the later modules it takes what is needed.
  std::vector<std::string> link = {"-emit-llvm", "-x", "cl", "/dev/null"};
  for (const std::string& module : modules) {
    link.emplace_back(&module == modules.data() ? "-mlink-bitcode-file" : "-mlink-builtin-bitcode");
    link.push_back(workshop.run(
        {SPIRV_TRANSLATOR, "-r", "--spirv-target-env=CL1.2", workshop.write(load_builtins_whole(module))}));
  }
  const std::string assembly = define_missing_builtins(read_file(clang(link)));
  fs::rename(clang({"-emit-llvm-bc", "-x", "ir", workshop.write(assembly)}), cached);
  return read_file(cached);
}

}  // namespace calrun::ze_test

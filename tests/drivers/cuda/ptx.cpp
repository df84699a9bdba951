// Finds the names in PTX. It checks the outline and the instructions' names, not their operands.

#include "tests/drivers/cuda/code.h"

namespace calrun::test_driver {
namespace {

constexpr std::string_view kInstructions =
    " abs activemask add addc alloca and applypriority atom bar barrier bfe bfi bfind bmsk bra brev brkpt brx call clz"
    " cnot copysign cos cp createpolicy cvt cvta discard div dp2a dp4a elect ex2 exit fence fma fns getctarank"
    " griddepcontrol isspacep istypep ld ldmatrix ldu lg2 lop3 mad mad24 madc mapa match max mbarrier membar min mma "
    "mov"
    " movmatrix mul mul24 multimem nanosleep neg not or pmevent popc prefetch prefetchu prmt rcp red redux rem ret "
    "rsqrt"
    " sad selp set setmaxnreg setp shf shfl shl shr sin slct sqrt st stackrestore stacksave stmatrix sub subc suld suq"
    " sured sust szext tanh tensormap testp tex tld4 trap txq vote wgmma wmma xor ";

class PtxReader {
 public:
  PtxReader(std::string_view text, Jit& jit) : rest_(text.substr(0, text.find('\0'))), jit_(jit) { advance(); }

  Code read() {
    expect(".version");
    if (atof(token_.c_str()) > kNewestVersion) refuse(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "Unsupported .version");
    advance();
    expect(".target");
    if (!token_.starts_with("sm_")) refuse_syntax();
    if (!can_run(atoi(token_.c_str() + 3), ImageKind::kPtx)) {
      refuse(CUDA_ERROR_INVALID_PTX, "SM version specified by .target is higher than default SM version assumed");
    }
    do advance();
    while (accept(","));
    while (!token_.empty()) read_declaration();
    for (const std::string& name : code_.kernels)
      jit_.inform("ptxas info    : Compiling entry function '" + name + "'");
    return code_;
  }

 private:
  static constexpr double kNewestVersion = 9.0;

  void skip_past(std::string_view end) { skip(std::min(rest_.find(end), rest_.size()) + end.size()); }

  void skip(size_t count) {
    const std::string_view skipped = rest_.substr(0, count);
    line_ += std::count(skipped.begin(), skipped.end(), '\n');
    rest_.remove_prefix(skipped.size());
  }

  // The token is empty at the end.
  void advance() {
    for (;;) {
      skip(rest_.find_first_not_of(" \t\r\n"));
      if (!rest_.starts_with("//") && !rest_.starts_with("/*")) break;
      skip_past(rest_[1] == '/' ? "\n" : "*/");
    }
    token_ = rest_.substr(0, std::max<size_t>(rest_.find_first_of(" \t\r\n(){}[],;=/"), 1));
    skip(token_.size());
  }

  bool accept(std::string_view token) {
    if (token_ != token) return false;
    advance();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse_syntax();
  }

  void skip_through(std::string_view token) {
    while (!token_.empty() && token_ != token) advance();
    expect(token);
  }

  bool skip_line_directive() {
    if (token_ != ".file" && token_ != ".loc") return false;
    skip_past("\n");
    advance();
    return true;
  }

  void read_declaration() {
    if (skip_line_directive()) return;
    if (accept(".address_size")) return advance();
    if (accept(".section")) return skip_through("}");
    if (!token_.starts_with('.')) refuse_syntax();
    std::set<std::string> directives;
    std::string name;
    while (token_ != ";" && token_ != "{" && token_ != "=") {
      if (token_.empty()) refuse_syntax();
      if (accept("(")) {
        skip_through(")");
        continue;
      }
      if (token_.starts_with('.')) {
        directives.insert(token_);
      } else if (name.empty() && !isdigit(token_[0])) {
        name = token_;
      }
      advance();
    }
    if (accept("{")) {
      (directives.contains(".entry") ? code_.kernels : code_.functions).insert(name);
      return read_block();
    }
    if (directives.contains(".func") && directives.contains(".extern")) code_.imports.insert(name);
    if (directives.contains(".global") || directives.contains(".const")) code_.variables.insert(name);
    skip_through(";");
  }

  void read_block() {
    while (!accept("}")) {
      if (skip_line_directive()) continue;
      if (accept("{")) {
        read_block();
      } else if (token_.starts_with('@') || token_.ends_with(':')) {
        advance();
      } else {
        const std::string instruction = " " + token_.substr(0, token_.find('.')) + " ";
        if (!token_.starts_with('.') && kInstructions.find(instruction) == std::string_view::npos) refuse_syntax();
        skip_through(";");
      }
    }
  }

  [[noreturn]] void refuse(CUresult code, const std::string& reason) {
    jit_.refuse(code, "ptxas application ptx input, line " + std::to_string(line_) + "; fatal   : " + reason);
  }

  [[noreturn]] void refuse_syntax() {
    refuse(CUDA_ERROR_INVALID_PTX, "Parsing error near '" + token_ + "': syntax error");
  }

  std::string_view rest_;
  Jit& jit_;
  std::string token_;
  size_t line_ = 1;
  Code code_;
};

}  // namespace

Code read_ptx(std::string_view text, Jit& jit) {
  require(setting("CUDA_DISABLE_PTX_JIT") != "1", CUDA_ERROR_JIT_COMPILATION_DISABLED);
  return PtxReader(text, jit).read();
}

}  // namespace calrun::test_driver

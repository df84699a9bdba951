// Finds the declarations in PTX. It checks the outline and the instructions' names, not their operands.

#include "tests/cuda/driver/code.h"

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

// What comes before a body, an initialiser or the next parameter.
struct Declarator {
  bool has(const char* directive) const { return directives.contains(directive); }
  size_t size() const { return scalar_size * lanes * elements; }

  // Takes a directive without its dot.
  void add(const std::string& directive) {
    directives.insert(directive);
    const size_t digits = directive.find_first_of("123456789");
    if (digits == std::string::npos) return;
    const std::string kind = directive.substr(0, digits);
    const size_t number = atoi(&directive[digits]);
    if (kind == "v") lanes = number;
    if (kind == "b" || kind == "u" || kind == "s" || kind == "f" || kind == "bf") {
      scalar_size = std::max<size_t>(number / 8, 1) * (directive.ends_with("x2") ? 2 : 1);
    }
  }

  std::set<std::string> directives;
  std::string name;
  // Texture and surface references have no sized type, and are handles.
  size_t scalar_size = 8;
  size_t lanes = 1;
  size_t elements = 1;
  size_t alignment = 0;
  Parameters parameters;
};

// Addresses and expressions give zero.
uint64_t bits_of_literal(const std::string& literal, const Declarator& type) {
  const int prefix = literal.size() > 1 && literal[0] == '0' ? tolower(literal[1]) : 0;
  if (!type.has("f32") && !type.has("f64")) return strtoull(literal.c_str(), nullptr, 0);
  double value = atof(literal.c_str());
  if (prefix == 'f') value = std::bit_cast<float>(static_cast<uint32_t>(strtoul(&literal[2], nullptr, 16)));
  if (prefix == 'd') value = std::bit_cast<double>(strtoull(&literal[2], nullptr, 16));
  return type.has("f32") ? std::bit_cast<uint32_t>(static_cast<float>(value)) : std::bit_cast<uint64_t>(value);
}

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
    for (const auto& [name, parameters] : code_.kernels)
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
    const Declarator declared = read_declarator(";{=");
    if (accept("{")) {
      if (declared.has("entry")) {
        code_.kernels[declared.name] = declared.parameters;
      } else {
        code_.functions.insert(declared.name);
      }
      return read_block();
    }
    if (declared.has("func") && declared.has("extern")) code_.imports.insert(declared.name);
    if ((declared.has("global") || declared.has("const")) && !declared.has("extern")) {
      const std::string value = accept("=") ? read_initialiser(declared) : "";
      code_.variables[declared.name] = {std::max(declared.size(), value.size()), declared.has("managed"), value};
    }
    skip_through(";");
  }

  // Stops at one of the characters in `ends`.
  Declarator read_declarator(std::string_view ends) {
    Declarator declared;
    while (token_.empty() || ends.find(token_[0]) == std::string_view::npos) {
      if (token_.empty()) refuse_syntax();
      const std::string word = token_;
      advance();
      if (word == ".attribute") {
        declared.directives.merge(read_attributes());
      } else if (word == "(") {
        declared.parameters = read_parameters();
      } else if (word == "[") {
        declared.elements *= strtoull(token_.c_str(), nullptr, 0);
      } else if (word.starts_with('.')) {
        for (const std::string& directive : split(word.substr(1), '.')) declared.add(directive);
        // After .ptr it is that of what the parameter points to.
        if (word.ends_with(".align") && !declared.has("ptr")) declared.alignment = strtoull(token_.c_str(), nullptr, 0);
      } else if (declared.name.empty() && !isdigit(word[0])) {
        declared.name = word;
      }
    }
    return declared;
  }

  std::set<std::string> read_attributes() {
    expect("(");
    const Declarator list = read_declarator(")");
    advance();
    return list.directives;
  }

  Parameters read_parameters() {
    Parameters parameters;
    while (!accept(")")) {
      const Declarator parameter = read_declarator(",)");
      const size_t alignment = std::max({parameter.alignment, parameter.scalar_size * parameter.lanes, size_t{1}});
      parameters.push_back({round_up(size_of(parameters), alignment), parameter.size()});
      accept(",");
    }
    return parameters;
  }

  std::string read_initialiser(const Declarator& type) {
    std::string bytes;
    while (!token_.empty() && token_ != ";") {
      if (accept("{") || accept("}") || accept(",")) continue;
      std::string literal;
      for (; !token_.empty() && token_ != "," && token_ != "}" && token_ != ";"; advance()) literal += token_;
      const uint64_t bits = literal.find('(') == std::string::npos ? bits_of_literal(literal, type) : 0;
      std::string element(reinterpret_cast<const char*>(&bits), sizeof(bits));
      element.resize(type.scalar_size);
      bytes += element;
    }
    return bytes;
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
        // The label of a call's prototype has a space before its colon.
        const bool known = token_.starts_with('.') || rest_.starts_with(" :") ||
                           kInstructions.find(instruction) != std::string_view::npos;
        if (!known) refuse_syntax();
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

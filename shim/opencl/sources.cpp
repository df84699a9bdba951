#include "shim/opencl/sources.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include <utility>
#include "protocol/base/text.h"
#include "shim/core/call_graph.h"
#include "shim/core/spirv.h"

namespace calrun::shim::opencl {
namespace {

using Tokens = std::vector<std::string_view>;

constexpr size_t kNowhere = std::string_view::npos;

bool contains(std::string_view text, std::string_view word) { return text.find(word) != kNowhere; }

bool is_letter(char c) {
  return c == '_' || c == '$' || (c >= '0' && c <= '9') || ((c | 32) >= 'a' && (c | 32) <= 'z');
}

// `text` starts with a quote. One that is not closed ends with its line.
size_t length_of_literal(std::string_view text) {
  size_t at = 1;
  while (at < text.size() && text[at] != text[0] && text[at] != '\n') at += text[at] == '\\' ? 2 : 1;
  return std::min(at < text.size() && text[at] == text[0] ? at + 1 : at, text.size());
}

std::string without_splices(std::string_view source) {
  std::string joined;
  for (size_t at = source.find('\\'); at != kNowhere; at = source.find('\\')) {
    const size_t end = source.find_first_not_of(" \t\r", at + 1);
    const bool is_splice = end != kNowhere && source[end] == '\n';
    joined += source.substr(0, is_splice ? at : at + 1);
    source.remove_prefix(is_splice ? end + 1 : at + 1);
  }
  return joined += source;
}

std::string without_comments(std::string_view source) {
  std::string code;
  for (size_t at = 0; (at = source.find_first_of("/\"'")) != kNowhere;) {
    code += source.substr(0, at);
    source.remove_prefix(at);
    const bool is_comment = source.starts_with("//") || source.starts_with("/*");
    const size_t length = source.starts_with("//")   ? source.find('\n')
                          : source.starts_with("/*") ? std::min(source.find("*/", 2), source.size()) + 2
                          : source[0] == '/'         ? 1
                                                     : length_of_literal(source);
    code += is_comment ? " " : source.substr(0, length);
    source.remove_prefix(std::min(length, source.size()));
  }
  return code += source;
}

template <class Visit>
void for_each_line(std::string_view code, const Visit& visit) {
  for (size_t end = 0; !code.empty(); code.remove_prefix(std::min(end + 1, code.size()))) {
    end = std::min(code.find('\n'), code.size());
    visit(trim(code.substr(0, end)));
  }
}

// Words, literals and single marks.
Tokens tokens_of(std::string_view line) {
  Tokens tokens;
  while (!(line = trim(line)).empty()) {
    const size_t word = std::ranges::find_if_not(line, is_letter) - line.begin();
    tokens.push_back(
        line.substr(0, line[0] == '"' || line[0] == '\'' ? length_of_literal(line) : std::max<size_t>(word, 1)));
    line.remove_prefix(tokens.back().size());
  }
  return tokens;
}

bool has(std::span<const std::string_view> tokens, std::string_view token) {
  return std::ranges::count(tokens, token) != 0;
}

// The macros of a build, and its code outside the branches that are sure to be left out.
class Preprocessed {
 public:
  explicit Preprocessed(std::span<const SourceText> texts) {
    for (const SourceText& text : texts) {
      for_each_line(text.code, [&](std::string_view line) {
        const Tokens words = line.starts_with('#') ? tokens_of(line) : Tokens();
        if (words.size() >= 3 && words[1] == "define")
          is_always_zero_.try_emplace(words[2], true).first->second &= words.size() == 4 && words[3] == "0";
      });
    }
    for (const SourceText& text : texts) read(text.code);
  }

  std::multimap<std::string_view, Tokens> macros;
  Tokens code;

 private:
  // Whatever a compiler defines by itself has such a name.
  bool is_undefined(std::string_view name) const {
    static constexpr auto kOfCompilers = std::to_array<const char*>(
        {"_*", "[0-9]*", "cl*", "CL*", "*POCL*", "FP_*", "M_*", "*_MAX", "FLT_*", "DBL_*", "HALF_*", "true"});
    return !is_always_zero_.contains(name) && !matches_any(kOfCompilers, std::string(name));
  }

  bool is_false(std::span<const std::string_view> condition) const {
    Tokens words;
    std::ranges::copy_if(condition, std::back_inserter(words),
                         [](std::string_view word) { return word != "(" && word != ")"; });
    if (words.size() == 2 && words[0] == "defined") return is_undefined(words[1]);
    if (words.size() != 1) return false;
    const auto found = is_always_zero_.find(words[0]);
    return words[0] == "0" || is_undefined(words[0]) || (found != is_always_zero_.end() && found->second);
  }

  void read(std::string_view text) {
    struct Branch {
      bool is_dead;
      bool is_rest_dead = false;
    };
    std::vector<Branch> open;
    size_t dead = 0;
    for_each_line(text, [&](std::string_view line) {
      const Tokens words = tokens_of(line);
      const std::string_view directive = words.size() >= 2 && words[0] == "#" ? words[1] : "";
      const auto rest = std::span(words).subspan(std::min<size_t>(words.size(), 2));
      const bool names_undefined = rest.size() == 1 && is_undefined(rest[0]);
      if (directive.starts_with("if")) {
        open.push_back({directive == "if" ? is_false(rest) : directive == "ifdef" && names_undefined,
                        directive == "ifndef" && names_undefined});
        dead += open.back().is_dead ? 1 : 0;
      } else if (!open.empty() && (directive.starts_with("el") || directive == "endif")) {
        dead -= std::exchange(open.back().is_dead, open.back().is_rest_dead && directive != "endif") ? 1 : 0;
        dead += open.back().is_dead ? 1 : 0;
        if (directive == "endif") open.pop_back();
      } else if (dead == 0 && directive == "define" && !rest.empty()) {
        macros.emplace(rest[0], Tokens(rest.begin() + 1, rest.end()));
      } else if (dead == 0 && !line.starts_with('#')) {
        code.insert(code.end(), words.begin(), words.end());
      }
    });
  }

  std::map<std::string_view, bool> is_always_zero_;
};

// What stands at file scope.
struct Declaration {
  // The tokens outside all brackets, with the opening ones.
  Tokens outer;
  std::span<const std::string_view> all;
};

// Nothing if brackets do not pair up, as when a macro or a branch opens one.
std::optional<std::vector<Declaration>> declarations_in(std::span<const std::string_view> code) {
  std::vector<Declaration> found;
  Tokens outer;
  int depth = 0;
  for (size_t start = 0, at = 0; at < code.size(); ++at) {
    const std::string_view token = code[at];
    if (depth == 0 && token != ";") outer.push_back(token);
    depth += token == "{" || token == "(" || token == "[" ? 1 : token == "}" || token == ")" || token == "]" ? -1 : 0;
    if (depth < 0) return std::nullopt;
    const bool ends_function =
        token == "}" && outer.size() >= 2 && outer[outer.size() - 2] == "(" && !has(outer, "struct");
    if (depth != 0 || (token != ";" && !ends_function && at + 1 != code.size())) continue;
    found.push_back({std::exchange(outer, {}), code.subspan(start, at + 1 - start)});
    start = at + 1;
  }
  return depth == 0 ? std::optional(found) : std::nullopt;
}

bool is_constant(std::span<const std::string_view> tokens) {
  return (has(tokens, "constant") || has(tokens, "__constant") || has(tokens, "sampler_t")) && !has(tokens, "*");
}

bool has_static_variable(std::span<const std::string_view> body) {
  for (auto word = body.begin(); (word = std::find(word, body.end(), "static")) != body.end(); ++word) {
    const auto end = std::find_if(word, body.end(),
                                  [](std::string_view token) { return token == ";" || token == "=" || token == "("; });
    if ((end == body.end() || *end != "(") && !is_constant({word, end})) return true;
  }
  return false;
}

bool is_variable(const Tokens& outer) {
  if (outer.empty() || has(outer, "typedef")) return false;
  const auto declarator = std::span(outer.begin(), std::ranges::find(outer, "="));
  const bool is_type = outer.size() == 2 && (outer[0] == "struct" || outer[0] == "union" || outer[0] == "enum");
  const bool is_function = declarator.back() == "{" || (declarator.back() == "(" && !has(outer, "__attribute__"));
  return !is_constant(declarator) && (declarator.size() != outer.size() || (!is_type && !is_function));
}

// Counts tokens as they are once macros are expanded.
class Expansion {
 public:
  explicit Expansion(const Preprocessed& program) : program_(program) {}

  double size_of(std::span<const std::string_view> tokens, int depth = 0) {
    // For each open bracket, how often its contents are repeated.
    std::vector<double> repeats = {1};
    double size = 0;
    Macro last;
    for (const std::string_view token : tokens) {
      if (token == "(") repeats.push_back(repeats.back() * last.repeats);
      if (token == ")" && repeats.size() > 1) repeats.pop_back();
      last = macro(token, depth);
      size += repeats.back() * last.size;
    }
    return size;
  }

 private:
  struct Macro {
    double size = 1;
    // Of the parameter that it uses most.
    double repeats = 1;
  };

  Macro macro(std::string_view name, int depth) {
    constexpr int kDeepest = 32;
    const auto definition = program_.macros.find(name);
    if (definition == program_.macros.end() || depth == kDeepest) return {};
    const auto [known, is_new] = known_.try_emplace(name);
    if (!is_new) return known->second;
    const Tokens& body = definition->second;
    Macro made{size_of(body, depth + 1)};
    if (!body.empty() && body[0].data() == definition->first.end() && body[0] == "(") {
      std::map<std::string_view, double> uses;
      const auto end = std::ranges::find(body, ")");
      for (const std::string_view word : std::span(end, body.end())) ++uses[word];
      for (const std::string_view parameter : std::span(body.begin() + 1, end)) {
        if (parameter != ",") made.repeats = std::max(made.repeats, uses[parameter]);
      }
    }
    return known->second = made;
  }

  const Preprocessed& program_;
  std::map<std::string_view, Macro> known_;
};

}  // namespace

double expanded_size_of(std::span<const SourceText> texts) {
  const Preprocessed program(texts);
  return Expansion(program).size_of(program.code);
}

SourceText::SourceText(std::string_view source)
    : code(without_comments(without_splices(source))),
      has_hidden_includes(contains(code, "__has_include")),
      uses_the_clock(contains(code, "__TIME") || contains(code, "__DATE__")) {
  for_each_line(code, [&](std::string_view line) {
    if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
    if (!line.starts_with('#')) return;
    const std::string_view directive = trim(line.substr(1));
    has_hidden_includes = has_hidden_includes || directive.starts_with("import") || directive.starts_with("embed");
    if (!directive.starts_with("include")) return;
    const std::string_view name = trim(directive.substr(std::string_view("include").size()));
    const size_t end = name.starts_with('"') ? name.find('"', 1) : name.starts_with('<') ? name.find('>') : kNowhere;
    has_hidden_includes = has_hidden_includes || end == kNowhere;
    if (end != kNowhere) includes.emplace_back(name.substr(1, end - 1));
  });
}

Printing printing_of(std::span<const SourceText> texts) {
  if (std::ranges::none_of(texts, [](const SourceText& text) { return contains(text.code, "printf"); })) return {};
  const Preprocessed program(texts);
  CallGraph<std::string_view> uses;
  bool is_mentioned = has(program.code, "printf");
  bool has_open_macro = false;
  for (const auto& [name, body] : program.macros) {
    for (const std::string_view word : body) uses.add_call(name, word);
    is_mentioned = is_mentioned || has(body, "printf");
    has_open_macro = has_open_macro || !declarations_in(body);
  }
  if (!is_mentioned) return {};
  const auto declarations = declarations_in(program.code);
  if (!declarations || has_open_macro) return {true};

  std::set<std::string_view> functions;
  for (const Declaration& declaration : *declarations) {
    const std::set<std::string_view> words(declaration.all.begin(), declaration.all.end());
    for (size_t at = 0; at + 1 < declaration.outer.size(); ++at) {
      const std::string_view name = declaration.outer[at];
      if (declaration.outer[at + 1] != "(" || name == "__attribute__") continue;
      if (has(declaration.outer, "{")) functions.insert(name);
      for (const std::string_view word : words) uses.add_call(name, word);
    }
  }
  // A macro that pastes may name any function.
  const std::set<std::string_view> loud = uses.callers_of({"printf", "#"});
  Printing printing{true};
  for (const Declaration& declaration : *declarations) {
    const auto may_define_function = [&](std::string_view word) {
      return program.macros.contains(word) && loud.contains(word);
    };
    if (std::ranges::any_of(declaration.outer, may_define_function)) return {true};
  }
  for (const std::string_view name : functions) {
    if (!loud.contains(name)) printing.quiet_kernels.emplace(name);
  }
  return printing;
}

bool may_declare_variables(std::span<const SourceText> texts) {
  const Preprocessed program(texts);
  const auto declarations = declarations_in(program.code);
  if (!declarations || has_static_variable(program.code)) return true;
  CallGraph<std::string_view> uses;
  for (const auto& [name, body] : program.macros) {
    for (const std::string_view word : body) uses.add_call(name, word);
    if (has_static_variable(body)) return true;
  }
  // Those that can stand for a declaration, or the most of one.
  const std::set<std::string_view> declaring = uses.callers_of({";", "global", "__global"});
  return std::ranges::any_of(*declarations, [&](const Declaration& declaration) {
    const auto declares = [&](std::string_view word) {
      return program.macros.contains(word) && declaring.contains(word);
    };
    return std::ranges::any_of(declaration.outer, declares) ||
           (!declaration.outer.empty() && declaration.outer[0] != "=" && is_variable(declaration.outer));
  });
}

Printing printing_of_binary(std::string_view binary) {
  const CodeFacts facts = facts_of(std::as_bytes(std::span(binary)));
  return {facts.may_print, facts.quiet_kernels};
}

}  // namespace calrun::shim::opencl

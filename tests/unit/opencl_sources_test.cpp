#include <gtest/gtest.h>

#include "shim/opencl/sources.h"

namespace calrun::shim::opencl {
namespace {

bool may_print(const std::string& source) { return printing_of(std::array{SourceText(source)}).covers("k"); }
bool has_variables(const std::string& source) { return may_declare_variables(std::array{SourceText(source)}); }

TEST(OpenClSources, AKernelThatCannotReachPrintfIsQuiet) {
  for (const char* source : {"// printf\nkernel void k() {}", "kernel void k() { /* printf(\"\") */ }",
                             "kernel void k() {\n#ifdef DEBUG\nprintf(\"\");\n#endif\n}",
                             "void say() { printf(\"\"); } kernel void other() { say(); } kernel void k() {}"})
    EXPECT_FALSE(may_print(source)) << source;
}

TEST(OpenClSources, AKernelThatCanIsNot) {
  for (const char* source :
       {"kernel void k() { pri\\\nntf(\"//\"); }", "#define SAY printf\nkernel void k() { SAY(\"\"); }",
        "void a() { printf(\"\"); } void b() { a(); } kernel void k() { b(); }",
        "#define DEBUG\nkernel void k() {\n#ifdef DEBUG\nprintf(\"\");\n#endif\n}",
        "#define MAKE(n) kernel void n() { printf(\"\"); }\nMAKE(k)"})
    EXPECT_TRUE(may_print(source)) << source;
}

TEST(OpenClSources, VariablesAreToldFromConstantsTypesAndFunctions) {
  for (const char* source : {"global int n;", "int n = 1;", "kernel void k() { static int n; }", "#define V int n;\nV"})
    EXPECT_TRUE(has_variables(source)) << source;
  EXPECT_FALSE(has_variables("constant int n = 1; struct S { int a; }; typedef int T; int f(int); kernel void k() {}"));
}

TEST(OpenClSources, NestedMacrosMultiplyTheSize) {
  const auto size_of = [](const char* source) { return expanded_size_of(std::array{SourceText(source)}); };
  EXPECT_EQ(size_of("#define UNUSED(x) x x x\nf(a)"), 4);
  EXPECT_GT(size_of("#define TEN(x) x x x x x x x x x x\nTEN(TEN(TEN(a b)))"), 2000);
}

TEST(OpenClSources, IncludesAreListedUnlessAMacroNamesThem) {
  EXPECT_EQ(SourceText("#include \"a.h\"\n # include <b.h>\n// #include \"c.h\"").includes,
            (std::vector<std::string>{"a.h", "b.h"}));
  EXPECT_TRUE(SourceText("#include NAME").has_hidden_includes);
}

}  // namespace
}  // namespace calrun::shim::opencl

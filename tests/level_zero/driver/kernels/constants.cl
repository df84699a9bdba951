// llvm-spirv turns a call of this into a specialisation constant.
int __attribute__((overloadable)) __spirv_SpecConstant(int id, int default_value);

kernel void read_constant(global int* out) { *out = __spirv_SpecConstant(1, 5); }

kernel void nothing() {}

kernel void add(global const float* a, global const float* b, global float* c) {
  const size_t i = get_global_id(0);
  c[i] = a[i] + b[i];
}

kernel void fill(global int* out, int value) { out[get_global_id(0)] = value; }

kernel void increment(global int* data) { ++data[get_global_id(0)]; }

kernel void mixed(char c, long l, short s, int4 v, global long* out) { *out = l + c + s + v.x + v.y + v.z + v.w; }

kernel void reverse_group(global int* data, local int* scratch) {
  scratch[get_local_id(0)] = data[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  data[get_global_id(0)] = scratch[get_local_size(0) - 1 - get_local_id(0)];
}

kernel void geometry(global uint* out) {
  if (get_group_id(0) | get_group_id(1) | get_group_id(2) | get_local_id(0) | get_local_id(1) | get_local_id(2)) return;
  for (uint axis = 0; axis < 3; ++axis) {
    out[axis] = get_num_groups(axis);
    out[3 + axis] = get_local_size(axis);
    out[6 + axis] = get_global_offset(axis);
  }
}

kernel void follow(global ulong* table, global int* out) {
  const size_t i = get_global_id(0);
  out[i] = *(global int*)table[i];
}

kernel void wait_for_flag(volatile global int* flag) {
  while (*flag == 0) {
  }
}

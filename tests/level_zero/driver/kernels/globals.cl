global int counter = 7;

kernel void bump_counter(global int* out) { *out = ++counter; }

int twice(int value);

kernel void use_twice(global int* data) { data[get_global_id(0)] = twice(data[get_global_id(0)]); }

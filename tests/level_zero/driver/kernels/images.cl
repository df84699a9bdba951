kernel void sample(read_only image2d_t image, sampler_t sampler, global float4* out) {
  const int2 at = (int2)(get_global_id(0), get_global_id(1));
  out[at.y * get_image_width(image) + at.x] = read_imagef(image, sampler, at);
}

kernel void paint(write_only image2d_t image, float4 colour) {
  write_imagef(image, (int2)(get_global_id(0), get_global_id(1)), colour);
}

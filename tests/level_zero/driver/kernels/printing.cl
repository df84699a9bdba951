kernel void say(int id) { printf("kernel says %d\n", id); }

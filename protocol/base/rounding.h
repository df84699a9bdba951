#pragma once

#include <unistd.h>

#include <cstddef>

namespace calrun {

constexpr size_t rounded_up(size_t number, size_t unit) { return (number + unit - 1) / unit * unit; }
inline size_t in_whole_pages(size_t size) { return rounded_up(size, getpagesize()); }

}  // namespace calrun

#include "daemon/worker/host_copy.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "daemon/worker/blocking_calls.h"
#include "protocol/base/rounding.h"

namespace calrun::worker {

HostCopy::~Copy() {
  auto give_back = [file = std::move(file_), counted = std::move(counted_), start = offset,
                    bytes = in_whole_pages(size), pages = pages_] {
    if (pages != nullptr) {
      munmap(pages, bytes);
    } else {
      fallocate(file->get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(start),
                static_cast<off_t>(bytes));
    }
  };
  // That takes up to a tenth of a second for each GiB.
  try {
    size < size_t{8} << 20 ? give_back() : run_in_background(give_back);
  } catch (const std::exception&) {
    give_back();
  }
}

void HostCopy::open(Access access, size_t start, size_t bytes,
                    const std::function<void(std::span<std::byte>)>& use) const {
  const int rights = PROT_READ | (access == kWrite ? PROT_WRITE : 0);
  void* part = pages_ != nullptr ? pages_ + start
                                 : mmap(nullptr, bytes, rights, MAP_SHARED | MAP_POPULATE, file_->get(),
                                        static_cast<off_t>(offset + start));
  if (part == MAP_FAILED || (pages_ != nullptr && mprotect(part, bytes, rights) != 0))
    throw_errno("cannot map host memory");
  const std::shared_ptr<void> opened(
      part, [&](void* /*part*/) { pages_ != nullptr ? mprotect(part, bytes, PROT_NONE) : munmap(part, bytes); });
  use({static_cast<std::byte*>(part), bytes});
}

std::shared_ptr<HostCopy> HostCopies::add(size_t size) {
  const size_t bytes = in_whole_pages(size);
  if (!is_handed_on_) {
    void* pages = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw_errno("cannot get host memory");
    for (const int advice : {MADV_HUGEPAGE, MADV_DONTFORK, MADV_DONTDUMP}) madvise(pages, bytes, advice);
    return std::make_shared<Copy>(static_cast<std::byte*>(pages), size, tenant_.count_on_host(bytes));
  }
  if (!file_) {
    Descriptor made(memfd_create("calrun-copy", MFD_CLOEXEC));
    if (!made) throw_errno("cannot get host memory");
    file_ = std::make_shared<Descriptor>(std::move(made));
  }
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && end_ + bytes > limit.rlim_cur)
    throw Error("its memory is past the limit on file sizes (ulimit -f)");
  if (ftruncate(file_->get(), static_cast<off_t>(end_ + bytes)) != 0) throw_errno("cannot get host memory");
  return std::make_shared<Copy>(file_, std::exchange(end_, end_ + bytes), size, tenant_.count_on_host(bytes));
}

void HostCopies::take_over(Descriptor file) {
  end_ = static_cast<uint64_t>(lseek(file.get(), 0, SEEK_END));
  file_ = std::make_shared<Descriptor>(std::move(file));
}

std::shared_ptr<HostCopy> HostCopies::find(uint64_t offset, size_t size) {
  if (offset > end_ || size > end_ - offset) throw Error("its copy is cut short");
  auto copy = std::make_shared<Copy>(file_, offset, size, tenant_.count_on_host(in_whole_pages(size)));
  copy->is_current = true;
  return copy;
}

}  // namespace calrun::worker

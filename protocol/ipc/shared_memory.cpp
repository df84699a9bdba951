#include "protocol/ipc/shared_memory.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <boost/interprocess/mapped_region.hpp>

#include "protocol/base/error.h"
#include "protocol/base/text.h"

namespace calrun {
namespace {

namespace interprocess = boost::interprocess;

struct Mappable {
  int descriptor;
  interprocess::mapping_handle_t get_mapping_handle() const {
    return interprocess::ipcdetail::mapping_handle_from_file_handle(descriptor);
  }
};

}  // namespace

Descriptor create_sealed_file(const char* name, size_t size) {
  // Past this limit ftruncate would raise SIGXFSZ in the application.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY && size > limit.rlim_cur) {
    throw Error(text("cannot share {} bytes of memory: raise the file size limit (ulimit -f)", size));
  }
  Descriptor file(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw_errno("cannot create shared memory");
  }
  return file;
}

SharedMemory::SharedMemory(const Descriptor& file, size_t least_size, void* address) {
  const int seals = fcntl(file.get(), F_GET_SEALS);
  struct stat facts {};
  // A file of huge pages could fail to supply one, which is a SIGBUS.
  struct statfs system {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstatfs(file.get(), &system) != 0 ||
      system.f_type == HUGETLBFS_MAGIC || fstat(file.get(), &facts) != 0 ||
      static_cast<size_t>(facts.st_size) < least_size) {
    throw ProtocolError("shared memory is missing, unsealed or too small");
  }
  try {
    region_ = std::make_unique<interprocess::mapped_region>(Mappable{file.get()}, interprocess::read_write, 0,
                                                            static_cast<size_t>(facts.st_size), address);
  } catch (const interprocess::interprocess_exception& error) {
    throw Error(text("cannot map {} bytes of shared memory: {}", facts.st_size, error.what()));
  }
  bytes_ = {static_cast<std::byte*>(region_->get_address()), region_->get_size()};
  // A core dump would fault in every untouched page.
  madvise(bytes_.data(), bytes_.size(), MADV_DONTDUMP);
}

SharedMemory::~SharedMemory() = default;

}  // namespace calrun

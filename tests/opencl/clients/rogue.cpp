// A client that breaks the protocol in one way: rogue API MISDEED. It says "dropped" when the service has ended its
// session, or "refused" if the service only fails the command.

#include <sys/mman.h>
#include <sys/socket.h>

#include <csignal>
#include <cstdio>
#include <map>
#include <random>
#include <thread>

#include "generated/built_apis.h"
#include "protocol/ipc/control.h"
#include "protocol/ipc/fields.h"
#include "protocol/opencl/messages.h"
#include "shim/core/connection.h"

namespace calrun::test {
namespace {

using opencl::Op;

class Rogue {
 public:
  explicit Rogue(const BuiltApi& api) : api_(api.descriptor.id), connection_(shim::Connection::get(api)) {}

  void scribble() {
    std::mt19937 noise(1);
    for (std::byte& byte : ring().bytes) byte = static_cast<std::byte>(noise());
    publish(kRingBytes / 2);
  }
  void move_write_position() { publish(uint64_t{1} << 40); }
  void die_within_a_command() {
    ring().bytes[ring().written % kRingBytes] = std::byte{64};
    raise(SIGKILL);
  }
  void send_unknown_command() { connection_.post(UINT16_MAX, bytes_of(uint64_t{0})); }
  void name_unknown_segment() {
    const ReplyAddress address{{1}, {77, 0, 8}};
    connection_.channel().push(api_, 0, {}, &address);
  }
  void shrink_shared_file() {
    const Descriptor file(memfd_create("shrinking", 0));
    std::ignore = ftruncate(file.get(), 4096);
    connection_.channel().send_file(file.get());
    connection_.channel().post(Api::kCore, static_cast<uint16_t>(CoreOp::kAttachSegment), bytes_of(uint64_t{50}));
    std::ignore = ftruncate(file.get(), 0);
  }
  void withhold_segment() {
    connection_.channel().post(Api::kCore, static_cast<uint16_t>(CoreOp::kAttachSegment), bytes_of(uint64_t{50}));
  }
  void flood_socket() {
    const Descriptor file = create_sealed_file("flood", 4096);
    for (int sent = 0; sent < 100; ++sent) connection_.channel().send_file(file.get());
  }
  void exhaust_addresses() { connection_.segments().add(size_t{5} << 40); }

  // The rest are for OpenCL, whose names are the same small numbers in every client.
  void name_neighbours_object() {
    call(Op::kEnumerate);
    call(Op::kFlush, opencl::ObjectId{4, 1});
  }
  void reuse_name() {
    make_queue();
    call(Op::kCreateUserEvent, kQueue, kContext);
  }
  void use_released_name() {
    make_queue();
    call(Op::kRelease, kQueue);
    call(Op::kFlush, kQueue);
  }
  void fill_workers_memory() {
    make_queue();
    const size_t size = 4096;
    if (call(Op::clEnqueueSVMMemFill, opencl::EnqueueHeader{kQueue, {}}, kNullArray, size, size_t{1}, size,
             std::string("x")) == CL_INVALID_VALUE) {
      throw Error("not its memory");
    }
  }

  [[noreturn]] void await_drop() {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) connection_.channel().check_alive();
  }

 private:
  static constexpr opencl::ObjectId kContext{3, 1};
  static constexpr opencl::ObjectId kQueue{4, 1};

  RingLayout& ring() { return connection_.channel().layout().ring; }
  void publish(uint64_t bytes) {
    ring().written += bytes;
    calrun::ring(ring().has_commands);
  }
  template <class... Fields>
  int32_t call(Op op, const Fields&... fields) {
    Writer payload;
    put(payload, fields...);
    return connection_.call(static_cast<uint16_t>(op), payload.bytes()).status;
  }
  void make_queue() {
    call(Op::kEnumerate);
    opencl::require_success(
        call(Op::kCreateContext, kContext, opencl::ObjectId{1, 1}, std::string(), std::vector{opencl::ObjectId{2, 1}}));
    opencl::require_success(call(Op::clCreateCommandQueue, kQueue, kContext, opencl::ObjectId{2, 1}, uint64_t{0}));
  }

  Api api_;
  shim::Connection& connection_;
};

}  // namespace
}  // namespace calrun::test

int main(int count, char** arguments) {
  using namespace calrun;
  using test::Rogue;
  const std::map<std::string, void (Rogue::*)()> misdeeds = {
      {"scribble", &Rogue::scribble},
      {"move-write-position", &Rogue::move_write_position},
      {"die-within-a-command", &Rogue::die_within_a_command},
      {"send-unknown-command", &Rogue::send_unknown_command},
      {"name-unknown-segment", &Rogue::name_unknown_segment},
      {"shrink-shared-file", &Rogue::shrink_shared_file},
      {"withhold-segment", &Rogue::withhold_segment},
      {"flood-socket", &Rogue::flood_socket},
      {"exhaust-addresses", &Rogue::exhaust_addresses},
      {"name-neighbours-object", &Rogue::name_neighbours_object},
      {"reuse-name", &Rogue::reuse_name},
      {"use-released-name", &Rogue::use_released_name},
      {"fill-workers-memory", &Rogue::fill_workers_memory},
  };
  if (count != 3) return 2;
  try {
    const std::string_view api = arguments[1];
#define CALRUN_BUILT(name) &calrun::name::kBuiltApi,
    const std::array built = {CALRUN_FOR_EACH_BUILT_API(CALRUN_BUILT)};
    Rogue rogue(**std::ranges::find(built, api, [](const BuiltApi* each) { return each->descriptor.name; }));
    (rogue.*misdeeds.at(arguments[2]))();
    rogue.await_drop();
  } catch (const shim::Disconnected&) {
    std::puts("dropped");
  } catch (const Error&) {
    std::puts("refused");
  } catch (const std::exception&) {
    return 1;
  }
  return 0;
}

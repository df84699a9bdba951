// Each input is one client's commands. They go through a real session and backend, to PoCL or a test driver.

#include <algorithm>

#include "generated/built_apis.h"
#include "generated/cuda/ops.h"
#include "generated/level_zero/ops.h"
#include "protocol/cuda/api.h"
#include "protocol/ipc/fields.h"
#include "protocol/level_zero/wire_types.h"
#include "protocol/opencl/messages.h"
#include "tests/stress/fuzz/targets.h"
#include "tests/support/inner_service.h"

#define CALRUN_DECLARE(api)       \
  namespace calrun::worker::api { \
  Backend make_backend();         \
  }
CALRUN_FOR_EACH_BUILT_API(CALRUN_DECLARE)

namespace calrun::fuzz {
namespace {

using MakeBackend = worker::Backend (*)();

struct Worker {
  explicit Worker(MakeBackend make) : backend(make()) { service.state().output_router.take_over_stdout(); }

  WorkerCounters counters{};
  worker::Backend backend;
  test::InnerService service{backend, counters};
};

class Player {
 public:
  explicit Player(MakeBackend make) : worker_(worker_of(make)), connection_(worker_.service.connect()) {}
  Player(const Player&) = delete;
  Player& operator=(const Player&) = delete;
  ~Player() {
    block_ = {};
    connection_.reset();
    insist(worker_.service.await_release());
  }

  // For making some objects first. Returns the word of the reply that is at this position.
  template <class Op, class... Fields>
  uint64_t prepare(size_t position, Op op, const Fields&... fields) {
    Writer payload;
    put(payload, fields...);
    const shim::Reply reply = connection_->call(static_cast<uint16_t>(op), payload.bytes());
    insist(reply.status == 0);
    if (position == 0) return 0;
    return known_.emplace_back(Reader(reply.payload.rest().subspan(8 * position)).get<uint64_t>());
  }
  void know(uint64_t word) { known_.push_back(word); }

  // Random bytes would seldom make a handle or a length, so the input says what kind of word comes next.
  void play(Bytes input, size_t ops, std::optional<uint64_t> first_word = std::nullopt) {
    input_ = input;
    try {
      while (!input_.empty()) {
        const unsigned low = take();
        const auto op = static_cast<uint16_t>((low | take() << 8U) % (ops + 1));
        Writer payload;
        if (first_word) payload.put(*first_word);
        for (unsigned words = take() % 48; words != 0; --words) put_words(payload);
        // Most commands ignore what follows them, so this spares the fuzzer finding each one's length.
        for (int spare = 0; spare < 32; ++spare) payload.put(uint64_t{0});
        connection_->post(op, payload.bytes());
      }
      connection_->call(CoreOp::kDetachSegment, UINT64_MAX);
    } catch (const shim::Disconnected&) {
      // It was dropped.
    }
  }

 private:
  static Worker& worker_of(MakeBackend make) {
    static Worker& only = *new Worker(make);
    return only;
  }

  unsigned take() {
    if (input_.empty()) return 0;
    return std::to_integer<unsigned>(std::exchange(input_, input_.subspan(1)).front());
  }

  void put_words(Writer& payload) {
    const unsigned choice = take();
    const uint64_t number = choice / 8;
    switch (choice % 8) {
      case 0:
      case 1:
        return payload.put(number * (choice % 8 == 0 ? 1 : 8));
      case 2:
      case 3:
        return payload.put(known_[number % known_.size()]);
      case 4:
        return payload.put(opencl::ObjectId{static_cast<uint32_t>(number), 1});
      case 5:
        return payload.put(~number);
      case 6:
        return payload.put(block_.ref());
      default:
        for (unsigned byte = 0; byte < 8; ++byte) word_[byte] = byte <= number % 8 ? take() : 0;
        return payload.put(word_);
    }
  }

  Worker& worker_;
  std::unique_ptr<shim::Connection> connection_;
  shim::Block block_{connection_->staging(), 4096};
  std::vector<uint64_t> known_;
  std::array<uint8_t, 8> word_{};
  Bytes input_;
};

}  // namespace

void opencl_commands(Bytes input) {
  using opencl::Op;
  const auto id = [](uint32_t index) { return opencl::ObjectId{index, 1}; };
  const std::array<opencl::ObjectId, 0> none{};
  Player player(worker::opencl::make_backend);
  player.prepare(0, Op::kEnumerate);
  player.prepare(0, Op::kCreateContext, id(3), id(1), none, std::vector{id(2)});
  player.prepare(0, Op::clCreateCommandQueue, id(4), id(3), id(2), cl_command_queue_properties{0});
  player.prepare(0, Op::kCreateBuffer, opencl::NewMemory{id(5), id(3), 0, 0, {}}, kNullArray, size_t{256});
  player.prepare(0, Op::kCreateUserEvent, id(6), id(3));
  for (uint32_t index = 2; index <= 6; ++index) player.know(uint64_t{1} << 32 | index);
  player.play(input, opencl::kOpNames.size());
}

void cuda_commands(Bytes input) {
  using cuda::Op;
  const uint64_t context = 8;
  const std::array<std::byte, 0> wanted{};
  Player player(worker::cuda::make_backend);
  player.prepare(0, Op::kInit, context, kNullArray, kNullArray, kNullArray, 0, 0);
  player.prepare(0, Op::kOpenContext, context, context, 0);
  player.know(context);
  player.prepare(1, Op::cuMemAlloc_v2, context, size_t{256}, wanted);
  player.prepare(1, Op::cuStreamCreateWithPriority, context, 0, 0, wanted);
  player.prepare(1, Op::cuEventCreate, context, 0, wanted);
  player.prepare(1, Op::cuGraphCreate, context, 0, wanted);
  player.play(input, cuda::kOpNames.size(), context);
}

void level_zero_commands(Bytes input) {
  using level_zero::Op;

  const size_t no_links = 0;
  const std::array<std::byte, 0> blank{};
  const std::vector<uint32_t> one = {1};
  Player player(worker::level_zero::make_backend);
  player.prepare(0, Op::kInit, 0, 0, level_zero::ClientSettings{}, kNullArray, std::to_array("COMPOSITE"), kNullArray);
  const uint64_t driver = player.prepare(3, Op::zeDriverGet, one, blank);
  const uint64_t device = player.prepare(3, Op::zeDeviceGet, driver, one, blank);
  const auto described = []<class Description>(Description description, ze_structure_type_t type) {
    description.stype = type;
    return std::vector{description};
  };
  const uint64_t context =
      player.prepare(1, Op::zeContextCreateEx, driver, 0,
                     described(ze_context_desc_t{}, ZE_STRUCTURE_TYPE_CONTEXT_DESC), no_links, kNullArray, blank);
  player.prepare(1, Op::zeMemAllocDevice, context, size_t{256}, size_t{0}, device,
                 described(ze_device_mem_alloc_desc_t{}, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC), no_links, blank);
  const auto queue = described(ze_command_queue_desc_t{}, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
  for (const Op op : {Op::zeCommandQueueCreate, Op::zeCommandListCreateImmediate})
    player.prepare(1, op, context, device, queue, no_links, blank);
  player.play(input, level_zero::kOpNames.size());
}

}  // namespace calrun::fuzz

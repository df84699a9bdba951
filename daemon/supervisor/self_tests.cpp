#include "daemon/supervisor/self_tests.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>

#include "protocol/base/log.h"
#include "protocol/config/self_test_cache.h"
#include "protocol/ipc/programs.h"

namespace calrun::supervisor {

void SelfTests::ask(int socket, Reader request) {
  const std::string identity(request.get_text());
  if (identity.empty() || identity.find_first_not_of("0123456789abcdef") != std::string::npos)
    throw ProtocolError("that is no driver's identity");
  Test& test = tests_[identity];
  if (!test.failure && !test.probe) test.failure = recall_self_test(identity);
  if (test.failure) {
    send_text(socket, MessageKind::kAccepted, *test.failure);
    return;
  }
  if (!test.probe) start(identity, test, request);
  test.askers.emplace_back(fcntl(socket, F_DUPFD_CLOEXEC, 0));
}

void SelfTests::start(const std::string& identity, Test& test, Reader request) {
  const auto api = request.get<Api>();
  const ProcessTraits traits = within_reach(request.get<ProcessTraits>());

  // The asker's own, so that the test uses its worker and its devices.
  const Environment given = get_variables(request);
  Environment environment = environment_for({api, {}, {}});
  std::erase_if(environment, [](const auto& variable) { return variable.first.starts_with("CAL_"); });
  for (const auto& [name, value] : given) environment[name] = value;
  environment = with_shims(environment, program_directory(), {&descriptor_of(api)});
  environment.insert(
      {{kRouteVariable, "shared"}, {"CAL_LISTENER_SOCKET_PATH", socket_path_}, {"CAL_MAX_VERBOSITY", "silent"}});

  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) throw_errno("cannot test the driver");
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  helpers_.start({"calrun-probe", std::string(descriptor_of(api).name), "self-test"}, environment, theirs.get(), {},
                 traits);
  test.probe.emplace(loop_, std::move(ours));
  test.probe->when_readable([identity, api, &test] {
    // No answer comes if the test could not begin, as on a device that is full. Clients then learn that themselves.
    const std::optional<Message> answer = receive_message(test.probe->get());
    test.failure = answer ? answer->text() : "";
    if (answer) remember_self_test(identity, *test.failure);
    log::info("the self-test of {} {}", descriptor_of(api).title,
              !answer                 ? "could not begin"
              : test.failure->empty() ? "has passed"
                                      : "has failed");
    // Once it has ended, so that they do not meet it as a client.
    test.probe->when_readable([&test] {
      for (const Descriptor& asker : std::exchange(test.askers, {}))
        send_text(asker.get(), MessageKind::kAccepted, *test.failure);
      test.probe.reset();
    });
  });
}

}  // namespace calrun::supervisor

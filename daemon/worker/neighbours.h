#pragma once

#include <list>
#include <thread>

#include "daemon/worker/client_link.h"

namespace calrun::worker {

// It ends when all the work that it was given to has.
struct WorkWatch {
  std::atomic<bool> has_failed{false};
};

// A worker's sessions, for what concerns them all. Any thread may use it.
class Neighbours {
 public:
  struct Member {
    std::shared_ptr<ClientLink> link;
    ClientRecord& record;
    // Each is for all the work that the client has now. Its session takes them.
    std::vector<std::shared_ptr<WorkWatch>> audits = {};
    std::atomic<bool> has_news{false};
  };

  explicit Neighbours(policy::Page& page) : page_(page), listener_([this] { listen(); }) {}
  Neighbours(const Neighbours&) = delete;
  Neighbours& operator=(const Neighbours&) = delete;
  ~Neighbours();

  // The session is polled when it has news, for as long as the result lives.
  std::shared_ptr<Member> join(std::shared_ptr<ClientLink> link, ClientRecord& record);
  std::vector<std::shared_ptr<WorkWatch>> take_audits(Member& member);
  // Calls `passed` once every kernel that may be running now has ended well.
  void audit(std::function<void()> passed);
  // Nobody is left to resume those that are held.
  void lose_supervisor();

 private:
  void listen();

  policy::Page& page_;
  std::mutex mutex_;
  std::list<Member*> members_;
  std::atomic<bool> is_ending_{false};
  std::thread listener_;
};

}  // namespace calrun::worker

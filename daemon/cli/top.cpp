#include "daemon/cli/top.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>

#include <clocale>
#include <cwchar>
#include <map>
#include <nlohmann/json.hpp>

#include "daemon/cli/service_control.h"
#include "daemon/cli/signals.h"
#include "daemon/cli/status_text.h"
#include "protocol/base/text.h"
#include "protocol/ipc/waiting.h"

namespace calrun::cli {
namespace {

// The terminal's other screen, with keys read one at a time.
class Screen {
 public:
  Screen() : has_keys_(tcgetattr(STDIN_FILENO, &before_) == 0) {
    termios raw = before_;
    raw.c_lflag &= ~tcflag_t{ICANON | ECHO};
    if (has_keys_) tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    send("\033[?1049h\033[?25l");
  }
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen() {
    send("\033[?25h\033[?1049l");
    if (has_keys_) tcsetattr(STDIN_FILENO, TCSANOW, &before_);
  }

  int keys() const { return has_keys_ ? STDIN_FILENO : -1; }

  static void draw(std::vector<std::string> lines) {
    winsize size{};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0 || size.ws_col == 0) size = {24, 80, 0, 0};
    if (lines.size() > size.ws_row) {
      lines[size.ws_row - 1] = text("and {} more lines", lines.size() - size.ws_row + 1);
      lines.resize(size.ws_row);
    }
    for (std::string& line : lines) line = cut(line, size.ws_col - 1) + "\033[K";
    send("\033[H" + join(lines, "\r\n") + "\033[J");
  }

 private:
  static void send(const std::string& bytes) {
    fputs(bytes.c_str(), stdout);
    fflush(stdout);
  }

  static std::string cut(std::string_view line, int columns) {
    std::string kept;
    for (mbstate_t state{}; !line.empty();) {
      wchar_t letter = 0;
      const size_t bytes = mbrtowc(&letter, line.data(), line.size(), &state);
      const bool is_known = bytes != 0 && bytes <= line.size() && wcwidth(letter) >= 0;
      if ((columns -= is_known ? wcwidth(letter) : 1) < 0) break;
      kept += is_known ? line.substr(0, bytes) : "?";
      line.remove_prefix(is_known ? bytes : 1);
      state = {};
    }
    return kept;
  }

  termios before_{};
  bool has_keys_;
};

// Turns each status into lines, with rates since the one before.
class Rates {
 public:
  std::vector<std::string> describe(const nlohmann::json& status) {
    const double seconds = std::chrono::duration<double>(Clock::now() - time_).count();
    time_ = Clock::now();
    const auto before = std::exchange(clients_, {});
    std::vector<std::string> lines = {text("calrun service {}; q quits", status.at("pid").dump())};
    std::vector<std::pair<std::pair<uint64_t, uint64_t>, Row>> ranked;
    for (const auto& worker : status.at("workers")) {
      // The clients are to have the room.
      std::ranges::copy(describe_worker(worker, Detail::kBrief), std::back_inserter(lines));
      for (const auto& client : worker.at("clients")) {
        const std::string key =
            text("{} {} {}", worker.at("pid").dump(), client.at("session").dump(), client.at("pid").dump());
        clients_[key] = client;
        const auto rate = [&](const char* field, double scale = 1) {
          const auto count = client.at(field).get<double>();
          const double earlier = before.contains(key) ? before.at(key).at(field).get<double>() : count;
          return static_cast<uint64_t>(scale * std::max(count - earlier, 0.0) / seconds);
        };
        Row row = client_cells(client);
        row.insert(row.end(),
                   {text("{}%", std::min<uint64_t>(rate("device_seconds", 100), 100)), std::to_string(rate("launches")),
                    describe_bytes(rate("bytes_moved")), std::to_string(rate("waits")),
                    client.at("route").get<std::string>(), printable(client.at("command").get<std::string>())});
        ranked.push_back({{rate("launches"), client.at("memory")}, row});
      }
    }
    std::sort(ranked.rbegin(), ranked.rend());
    std::vector<Row> rows = {client_titles()};
    rows.back().insert(rows.back().end(), {"BUSY", "LAUNCH/S", "MOVED/S", "WAIT/S", "ROUTE", "COMMAND"});
    for (const auto& [activity, row] : ranked) rows.push_back(row);
    lines.emplace_back();
    for (const std::string& line : align(rows)) lines.push_back(line);
    return lines;
  }

 private:
  std::map<std::string, nlohmann::json> clients_;
  Clock::time_point time_;
};

}  // namespace

void show_top(const std::string& socket_path) {
  if (isatty(STDOUT_FILENO) == 0) throw Error("--top needs a terminal; for a pipe or a file there is --status");
  setlocale(LC_CTYPE, "");
  Rates rates;
  std::vector<std::string> lines = rates.describe(service_status(socket_path));
  const CaughtSignals signals({SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH});
  std::optional<Screen> screen(std::in_place);
  for (;;) {
    Screen::draw(lines);
    std::array<pollfd, 2> watched{{{screen->keys(), POLLIN, 0}, {signals.descriptor(), POLLIN, 0}}};
    if (poll(watched.data(), watched.size(), 1000) == 0) lines = rates.describe(service_status(socket_path));
    char key = 0;
    if (watched[0].revents != 0 && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q')) return;
    const int signal = static_cast<int>(signals.take().ssi_signo);
    if (signal == 0 || signal == SIGWINCH) continue;
    screen.reset();
    CaughtSignals::obey(signal);
    screen.emplace();
  }
}

}  // namespace calrun::cli

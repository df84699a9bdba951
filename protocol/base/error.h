#pragma once

#include <cerrno>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <system_error>

namespace calrun {

// A failure whose text is fit to show to the user.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The peer sent something that no correct peer sends.
struct ProtocolError : Error {
  using Error::Error;
};

// A call fails with one of its API's own codes. There is nothing to log.
struct Failure : std::exception {
  explicit Failure(int32_t code) : status(code) {}
  int32_t status;
};

// A failure whose code alone would not tell the user what to do.
struct Explained : Failure {
  Explained(int32_t code, std::string why) : Failure(code), explanation(std::move(why)) {}
  std::string explanation;
};

inline std::string describe_errno(int code = errno) { return std::generic_category().message(code); }

[[noreturn]] inline void throw_errno(const std::string& what, int code = errno) {
  throw Error(what + ": " + describe_errno(code));
}

}  // namespace calrun

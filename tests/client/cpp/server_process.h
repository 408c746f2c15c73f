// A real server for a test, on a Unix socket in a temporary folder.

#pragma once

#include <gmock/gmock.h>
#include <sys/types.h>

#include <csignal>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace gradwire {

// A folder that goes with the object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  std::string socket_address() const { return "unix:" + path_ + "/socket"; }

 private:
  std::string path_;
};

// Throws if the server does not start.
class ServerProcess {
 public:
  explicit ServerProcess(std::vector<std::string> flags = {}) : flags_(std::move(flags)) {
    Start();
  }
  ~ServerProcess() { Kill(); }

  const std::string& address() const { return address_; }

  // Returns once the server listens, with the same disk cache, and on the same Unix socket unless
  // a flag names a port.
  void Start();
  // Returns once it has ended.
  void Kill(int signal = SIGKILL);
  void Signal(int signal) const;
  // Returns once it has stopped, until SIGCONT.
  void Freeze() const;
  void Restart() {
    Kill();
    Start();
  }

 private:
  const TemporaryFolder folder_;
  const std::vector<std::string> flags_;
  std::string address_;
  pid_t pid_ = -1;
  int lifeline_ = -1;  // The server exits when this closes, even if the test crashes.
};

struct ProgramResult {
  int exit_code;
  std::string output;
};

// Runs a program on the PATH to its end.
ProgramResult RunCommand(const std::vector<std::string>& command);

// The same for a program of this build.
ProgramResult RunProgram(const std::string& name, const std::vector<std::string>& arguments);

// Matches a StatusOr that failed with `code`, and has `words` in its message.
MATCHER_P2(FailsWith, code, words, "") {
  *result_listener << arg.status();
  return arg.status().code() == code &&
         std::string(arg.status().message()).find(words) != std::string::npos;
}

}  // namespace gradwire

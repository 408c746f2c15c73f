#include "tests/client/cpp/server_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

namespace gradwire {
namespace {

struct Child {
  pid_t pid;
  int input, output;  // Our ends of its standard input and output.
};

Child Spawn(std::vector<std::string> command) {
  int input[2], output[2];
  if (pipe2(input, O_CLOEXEC) != 0 || pipe2(output, O_CLOEXEC) != 0) {
    throw std::runtime_error("cannot make a pipe");
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input[0], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
  std::vector<char*> argv(command.size() + 1);
  for (size_t k = 0; k < command.size(); ++k) argv[k] = command[k].data();
  pid_t pid = -1;
  const int error = posix_spawnp(&pid, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(input[0]);
  close(output[1]);
  if (error != 0) throw std::runtime_error("cannot run " + command[0]);
  return {pid, input[1], output[0]};
}

// Reads up to `last` or the end, and closes the file.
std::string ReadUntil(int file, char last) {
  std::string text;
  for (char c = 0; read(file, &c, 1) == 1 && c != last;) text += c;
  close(file);
  return text;
}

}  // namespace

TemporaryFolder::TemporaryFolder()
    : path_(std::filesystem::temp_directory_path() / "gradwire-XXXXXX") {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void ServerProcess::Start() {
  const char* chosen = std::getenv("GRADWIRE_SERVER_BINARY");
  std::vector<std::string> command = {
      chosen != nullptr ? chosen : GRADWIRE_BIN_DIR "/gradwire-server",
      "--listen=" + folder_.socket_address(), "--cache_dir=" + folder_.path() + "/cache",
      "--exit_with_stdin", "--log_level=error"};
  command.insert(command.end(), flags_.begin(), flags_.end());
  const Child child = Spawn(command);
  pid_ = child.pid;
  lifeline_ = child.input;
  const std::string ready = "listening on ", line = ReadUntil(child.output, '\n');
  if (!line.starts_with(ready)) {
    Kill();
    throw std::runtime_error(command[0] + " did not start");
  }
  address_ = line.substr(ready.size());
}

void ServerProcess::Signal(int signal) const {
  if (pid_ > 0) kill(pid_, signal);
}

void ServerProcess::Freeze() const {
  Signal(SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void ServerProcess::Kill(int signal) {
  if (pid_ < 0) return;
  Signal(signal);
  waitpid(pid_, nullptr, 0);
  close(lifeline_);
  pid_ = -1;
}

ProgramResult RunProgram(const std::string& name, const std::vector<std::string>& arguments) {
  std::vector<std::string> command = {GRADWIRE_BIN_DIR "/" + name};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return RunCommand(command);
}

ProgramResult RunCommand(const std::vector<std::string>& command) {
  const Child child = Spawn(command);
  close(child.input);
  std::string output = ReadUntil(child.output, '\0');
  int status = 0;
  waitpid(child.pid, &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, std::move(output)};
}

}  // namespace gradwire

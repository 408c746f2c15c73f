// What this process may use of its machine. In a container that is less than the machine has.

#pragma once

#include <cstdint>
#include <string>

namespace gradwire::backends {

// Limited by CPU affinity, by the control group's quota, and by OMP_NUM_THREADS, which is how batch
// systems tell a job its share. `root` stands for "/" in tests.
int AllowedCores(const std::string& root = "");

// Limited by the control group.
uint64_t AllowedMemoryBytes(const std::string& root = "");

// Whether the control group has almost no memory left, and is one that Linux kills whole when it
// runs out, as a Kubernetes container is.
bool GroupIsNearlyKilled(const std::string& root = "");

// The resident memory of a process, without its code and other mapped files. Zero if it has gone.
uint64_t PrivateBytes(int process);

std::string ProcessorName();

}  // namespace gradwire::backends

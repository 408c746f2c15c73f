// The cores and memory that a process may use, and the pool that uses the cores.

#include "server/backends/host.h"

#include <gtest/gtest.h>

#include "server/backends/cpu/thread_pool.h"
#include "tests/server/temporary_folder.h"

namespace gradwire::backends {
namespace {

TEST(Host, AncestorsOfTheControlGroupLimitIt) {
  const testing::TemporaryFolder root;
  root.Write("proc/self/cgroup", "0::/pod/container\n");
  root.Write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  root.Write("sys/fs/cgroup/pod/container/memory.max", "max\n");
  EXPECT_EQ(AllowedCores(root.path()), AllowedCores("/no/control/groups"));
  root.Write("sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
  root.Write("sys/fs/cgroup/pod/memory.max", "123456\n");
  EXPECT_EQ(AllowedCores(root.path()), 1);
  EXPECT_EQ(AllowedMemoryBytes(root.path()), 123456);
}

TEST(Host, OlderControlGroupsLimitItToo) {
  const testing::TemporaryFolder root;
  root.Write("proc/self/cgroup", "4:memory:/job\n3:cpu,cpuacct:/job\n");
  root.Write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "100000\n");
  root.Write("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n");
  root.Write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "4096\n");
  EXPECT_EQ(AllowedCores(root.path()), 1);
  EXPECT_EQ(AllowedMemoryBytes(root.path()), 4096);
}

TEST(Host, OnlyAGroupThatDiesWholeIsNearlyKilled) {
  const testing::TemporaryFolder root;
  root.Write("proc/self/cgroup", "0::/pod/container\n");
  root.Write("sys/fs/cgroup/pod/container/memory.max", "max\n");
  root.Write("sys/fs/cgroup/pod/container/memory.stat", "anon 1000\n");
  root.Write("sys/fs/cgroup/pod/container/memory.oom.group", "1\n");
  root.Write("sys/fs/cgroup/pod/memory.max", "1600\n");
  root.Write("sys/fs/cgroup/pod/memory.stat", "anon 1400\nfile 200\nshmem 100\nanon_thp 900\n");
  EXPECT_FALSE(GroupIsNearlyKilled(root.path()));
  root.Write("sys/fs/cgroup/pod/memory.stat", "anon 1400\nfile 200\nshmem 101\n");
  EXPECT_TRUE(GroupIsNearlyKilled(root.path()));
  root.Write("sys/fs/cgroup/pod/container/memory.oom.group", "0\n");
  EXPECT_FALSE(GroupIsNearlyKilled(root.path()));
}

TEST(ThreadPool, RunsEachTaskOnceForSeveralCallers) {
  cpu::ThreadPool pool(3);
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int round = 0; round < 200; ++round) {
        std::vector<int> runs(round);
        const auto count = [&](int64_t task, const Cancellation&) {
          return ++runs[task], absl::OkStatus();
        };
        ASSERT_TRUE(pool.ForEach(round, false, {}, count).ok());
        ASSERT_EQ(runs, std::vector<int>(round, 1));
      }
    });
  }
}

TEST(ThreadPool, StopsEndlessWorkAtAFailureOrACancellation) {
  cpu::ThreadPool pool(2);
  const auto fail = [](int64_t task, const Cancellation&) {
    return task == 5 ? absl::DataLossError("") : absl::OkStatus();
  };
  EXPECT_TRUE(absl::IsDataLoss(pool.ForEach(INT64_MAX / 2, false, {}, fail)));
  const Cancellation gone([] { return true; });
  EXPECT_TRUE(absl::IsCancelled(pool.ForEach(
      INT64_MAX / 2, false, gone, [](int64_t, const Cancellation&) { return absl::OkStatus(); })));
}

}  // namespace
}  // namespace gradwire::backends

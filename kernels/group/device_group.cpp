#include "kernels/group/device_group.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <string>
#include <utility>

#include "kernels/group/device_workers.hpp"
#include "kernels/group/member.hpp"

namespace plimsoll::kernels {
namespace {

using group::DeviceWorkers;
using group::Member;

// An upload up to this size travels in its job. For a larger one, the caller waits while the members read its memory.
constexpr size_t kCarriedBytes = DeviceWorkers::kJobBytes - 64;
// For a member's copy of the ops that it is capturing: some four thousand.
constexpr int64_t kCaptureBytes = int64_t{1} << 20;

struct Team {
  explicit Team(std::vector<Member> all)
      : members(std::move(all)), workers(static_cast<int>(members.size()), stop, this) {}

  static void stop(void* team) noexcept {
    for (const Member& member : static_cast<Team*>(team)->members) member.device->abandon();
  }

  std::vector<Member> members;
  DeviceWorkers workers;
};

// Some neighbouring members of a team, as one device: all of them, or one.
class Members : public Device {
 public:
  Members(Team& team, int first, int count) : team_(team), first_(first), count_(count) {}

  const Sizing& sizing() const override { return chosen().front().device->sizing(); }

  std::string description() const override {
    const std::string first = chosen().front().device->description();
    std::string all = first;
    bool alike = true;
    for (const Member& member : chosen().subspan(1)) {
      alike = alike && member.device->description() == first;
      all += ", " + member.device->description();
    }
    return alike && count_ > 1 ? std::to_string(count_) + " x " + first : all;
  }

  std::string versions() const override { return chosen().front().device->versions(); }

  // Always in every member, since an address stands for a place in each.
  Address allocate(int64_t bytes) override {
    Members(team_, 0, static_cast<int>(team_.members.size())).call([bytes](Member& member) {
      member.arenas.push_back(member.device->allocate(bytes));
    });
    return team_.members.front().last_arena();
  }

  void load_rows(const Matrix& matrix, int64_t first_row, std::span<const float> values) override {
    call([&](Member& member) { member.device->load_rows(member.own(matrix), first_row, values); });
  }

  void load_quantized_rows(const Matrix& matrix, int64_t first_row, const QuantizedRows& rows) override {
    call([&](Member& member) { member.device->load_quantized_rows(member.own(matrix), first_row, rows); });
  }

  void upload(Address to, std::span<const std::byte> from) override {
    if (from.empty()) return;
    if (from.size() > kCarriedBytes) return call([&](Member& member) { member.device->upload(member.own(to), from); });
    std::array<std::byte, kCarriedBytes> bytes{};
    std::ranges::copy(from, bytes.begin());
    post([to, bytes, size = from.size()](Member& member) {
      member.device->upload(member.own(to), std::span(bytes).first(size));
    });
  }

  // The others read a byte. A device reports a fault only when it is called, and the first may be waiting for it.
  void download(std::span<std::byte> to, Address from) override {
    call([&](Member& member) {
      std::byte unused{};
      const bool is_first = &member == &chosen().front();
      member.device->download(is_first ? to : std::span(&unused, to.empty() ? 0 : 1), member.own(from));
    });
  }

  void clear(Address start, int64_t bytes) override {
    post([start, bytes](Member& member) { member.device->clear(member.own(start), bytes); });
  }

  // Every GPU of a process can read the page-locked memory of any.
  std::span<std::byte> loading_buffer() override {
    std::span<std::byte> buffer;
    call([&](Member& member) {
      if (&member == &chosen().front()) buffer = member.device->loading_buffer();
    });
    return buffer;
  }

  void load_stored_rows(const Matrix& matrix, int64_t first_row, const StoredRows& rows) override {
    call([&](Member& member) { member.device->load_stored_rows(member.own(matrix), first_row, rows); });
  }

  void run(const Op& op, Address workspace) override {
    post([op, workspace](Member& member) { member.device->run(member.own(op), member.own(workspace)); });
  }

  void abandon() noexcept override { Team::stop(&team_); }

  std::optional<MemoryUse> memory_use() override {
    std::vector<std::optional<MemoryUse>> uses(count_);
    call([&](Member& member) { uses[&member - chosen().data()] = member.device->memory_use(); });
    std::optional<MemoryUse> worst;
    for (const std::optional<MemoryUse>& use : uses) {
      if (!use) continue;
      const MemoryUse so_far = worst.value_or(*use);
      worst = {std::min(so_far.free_bytes, use->free_bytes), std::max(so_far.taken_bytes, use->taken_bytes)};
    }
    return worst;
  }

 protected:
  std::span<Member> chosen() const { return std::span(team_.members).subspan(first_, count_); }

  template <class Job>
  void post(const Job& job) {
    team_.workers.post([job, members = chosen(), first = first_](int index) {
      if (index >= first && index - first < std::ssize(members)) job(members[index - first]);
    });
  }

  template <class Job>
  void call(const Job& job) {
    post([&job](Member& member) { job(member); });
    team_.workers.finish();
  }

 private:
  Team& team_;
  int first_;
  int count_;
};

class DeviceGroup final : public Members {
 public:
  explicit DeviceGroup(std::unique_ptr<Team> team)
      : Members(*team, 0, static_cast<int>(team->members.size())), owned_team_(std::move(team)) {
    for (int i = 0; i < std::ssize(chosen()); ++i) singles_.emplace_back(*owned_team_, i, 1);
  }

  int members() const override { return static_cast<int>(singles_.size()); }
  Device& member(int index) override { return singles_.at(index); }

  bool is_asynchronous() const override { return chosen().front().device->is_asynchronous(); }

  Fence fence() override {
    const auto fence = static_cast<Fence>(fences_++);
    post([fence](Member& member) { member.own_fence(fence) = member.device->fence(); });
    return fence;
  }

  // The others read nothing, but wait too, so that their faults show.
  void download_after(Fence fence, std::span<std::byte> to, Address from) override {
    call([&](Member& member) {
      const bool is_first = &member == &chosen().front();
      member.device->download_after(member.own_fence(fence), is_first ? to : to.first(0), member.own(from));
    });
  }

  void prepare(const Op& op, Address workspace) override {
    call([&](Member& member) { member.device->prepare(member.own(op), member.own(workspace)); });
  }

  std::optional<GraphId> capture(std::span<const Op> ops, Address workspace) override {
    call([&](Member& member) {
      std::vector<Op> own_ops(ops.begin(), ops.end());
      for (Op& op : own_ops) op = member.own(op);
      member.graphs.push_back(member.device->capture(own_ops, member.own(workspace)));
    });
    const auto has_kept_it = [](const Member& member) { return member.graphs.back().has_value(); };
    if (!std::ranges::all_of(chosen(), has_kept_it)) return std::nullopt;
    return static_cast<GraphId>(chosen().front().graphs.size() - 1);
  }

  void replay(GraphId graph) override {
    post([graph](Member& member) {
      if (const auto own = member.graphs.at(static_cast<size_t>(graph))) member.device->replay(*own);
    });
  }

  void seal() override {
    call([](Member& member) { member.device->seal(); });
  }

 private:
  std::unique_ptr<Team> owned_team_;
  std::vector<Members> singles_;
  int64_t fences_ = 0;
};

}  // namespace

std::unique_ptr<Device> make_device_group(std::vector<std::unique_ptr<Device>> members) {
  if (members.empty()) throw std::invalid_argument("a group needs at least 1 device");
  if (members.size() == 1) return std::move(members.front());
  std::vector<Member> all(members.size());
  for (size_t i = 0; i < all.size(); ++i) all[i].device = std::move(members[i]);
  return std::make_unique<DeviceGroup>(std::make_unique<Team>(std::move(all)));
}

int64_t group_host_bytes(int members) {
  return members > 1 ? DeviceWorkers::host_bytes(members) + members * kCaptureBytes : 0;
}

}  // namespace plimsoll::kernels

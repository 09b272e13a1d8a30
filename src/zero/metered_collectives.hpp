#pragma once

#include "base/timeline.hpp"
#include "comm/collectives.hpp"
#include "zero/placement.hpp"
#include "zero/traffic.hpp"

namespace dalle::zero {

/// Passes every call on, and counts its bytes and marks its wait.
class MeteredCollectives : public comm::Collectives {
 public:
  MeteredCollectives(comm::Collectives& real, const Layout& layout, Traffic& traffic)
      : real_(real), ranks_(layout.ranks), group_(layout.group()), traffic_(traffic) {}

  void connect(comm::Team team) override { real_.connect(team); }
  Ticket all_gather_in(comm::Team team, const Tensor& piece, const Tensor& whole) override {
    count(team.in_job_of(ranks_), whole);
    return real_.all_gather_in(team, piece, whole);
  }
  Ticket reduce_scatter_in(comm::Team team, const Tensor& whole, const Tensor& piece) override {
    count(team.in_job_of(ranks_), whole);
    return real_.reduce_scatter_in(team, whole, piece);
  }
  void finish(Ticket ticket) override {
    const timeline::Span span(timeline::Activity::communication, "collective");
    real_.finish(ticket);
  }
  void poll() override { real_.poll(); }
  void abandon() override { real_.abandon(); }
  std::string description() const override { return real_.description(); }

 private:
  void count(comm::Team team, const Tensor& whole) {
    const int64_t bytes = whole.bytes() / team.size * (team.size - 1);
    traffic_.bytes_sent += bytes;
    if (team != group_) traffic_.bytes_across_groups += bytes;
  }

  comm::Collectives& real_;
  int ranks_;
  comm::Team group_;
  Traffic& traffic_;
};

}  // namespace dalle::zero

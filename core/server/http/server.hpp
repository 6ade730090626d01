// Connections, from accept to close. One thread watches all that have no request in hand, and never waits for any one
// of them. Each request gets a new thread, so that what it leaves on its stack and in malloc's cache goes with it.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <vector>

#include "core/server/http/socket.hpp"
#include "core/server/http/socket_exchange.hpp"

namespace plimsoll::http {

class Handler {
 public:
  virtual ~Handler() = default;

  // On the request's own thread.
  virtual void answer(SocketExchange& exchange) noexcept = 0;
  // On the watching thread, so it must not wait. The request may be no more than a beginning.
  virtual void refuse(SocketExchange& exchange, const Error& error) noexcept = 0;
  // Such requests have a few threads beyond the limit.
  virtual bool is_monitoring(std::string_view path) const = 0;
};

struct Limits {
  int64_t connections = 0;
  double idle_timeout_seconds = 0;
  int64_t min_bytes_per_second = 0;
};

// Raises the limit on open files as far as these connections and files need. Returns how many connections it allows.
int64_t reserve_descriptors(int64_t connections, int64_t files = 0);

// For one thread.
class Server {
 public:
  // `connection_count` leaves out those beyond the limit, which are on their way out.
  Server(const Listener& listener, Handler& handler, const Limits& limits, std::atomic<int64_t>& connection_count);
  // Interrupts the open requests, and waits for them.
  ~Server();

  void run_until(Deadline deadline);
  // Whatever an open request waits for, now or later, it throws Abandoned. It may still send what fits the socket.
  void interrupt_requests();

  int64_t open_requests() const { return open_requests_; }
  // Counts the requests and connections that have ended.
  int64_t endings() const { return endings_; }

 private:
  struct Connection;

  void take_turn(Deadline deadline);
  void accept_waiting();
  Connection* least_deserving();
  void drop(Connection& connection);
  void sweep();

  void on_readable(Connection& connection);
  void on_deadline(Connection& connection);
  void try_request(Connection& connection);
  void start_request(Connection& connection);
  void end_request(Connection& connection);
  void turn_away(Connection& connection, const Error& error);
  Error no_room() const;

  const Listener& listener_;
  Handler& handler_;
  const Limits limits_;
  std::atomic<int64_t>& connection_count_;
  const Bell request_ended_;
  std::atomic<bool> is_crowded_ = false;
  Deadline accepts_from_;
  int64_t open_requests_ = 0;
  int64_t endings_ = 0;
  std::list<Connection> connections_;
  std::vector<pollfd> watched_;
};

}  // namespace plimsoll::http

#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/memory/serving.hpp"
#include "core/server/http/exchange.hpp"
#include "core/server/http/pace.hpp"
#include "core/server/http/request_reader.hpp"
#include "core/server/http/socket.hpp"

namespace plimsoll::http {

// A request whose head has come, and its reply. Routes see only the Exchange.
class SocketExchange final : public Exchange {
 public:
  // With no bell it cannot be waited on. `is_crowded` is asked when the reply starts, and closes the connection.
  SocketExchange(const Socket& socket, RequestReader& request, const Bell* bell, Pace pace,
                 const std::atomic<bool>& is_crowded)
      : socket_(socket), request_(request), bell_(bell), upload_(pace), download_(pace), is_crowded_(is_crowded) {}

  void wake() override { bell_->ring(); }
  bool wait_until(Deadline deadline) override;

  std::string_view method() const override { return request_.method(); }
  std::string_view path() const override { return request_.path(); }
  std::string_view header(std::string_view name) const override { return request_.header(name); }
  std::optional<int64_t> content_length() const override { return request_.content_length(); }
  // Of the query, decoded. Empty if there is none.
  std::string parameter(std::string_view name) const;
  void await_body() override;
  size_t read(std::span<char> buffer) override;

  void set_header(std::string_view name, std::string_view value) override;
  void begin(int status, std::string_view content_type) override;
  void write(std::string_view bytes) override;
  void flush() override;
  bool has_sent() const { return has_sent_; }
  // What `begin` was given.
  std::string_view reply_type() const { return content_type_; }

  // A reply that is not finished is cut, so that the client sees that it is incomplete.
  void finish();
  bool is_finished() const { return is_finished_; }
  bool keeps_alive() const { return keeps_alive_; }
  // Stands in for 200, whatever the route says.
  void replace_success(int status) { success_status_ = status; }
  void close_afterwards() { keeps_alive_ = false; }

  // From here on, the route writes the reply's head too, and has the socket to itself until it returns.
  void switch_protocols();
  // Some bytes. Throws Abandoned at the deadline too.
  size_t receive_switched(std::span<char> buffer, Deadline deadline);
  void send_switched(std::string_view bytes) { send({bytes}); }
  bool has_input(Deadline deadline) const;

  int status() const { return status_; }
  bool is_at_line_start() const { return last_written_ == '\n'; }
  const std::string& peer() const { return socket_.peer(); }
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  std::string make_head(bool is_whole);
  void send_buffer(bool is_last);
  void send(std::array<std::string_view, Socket::kMaxPieces> pieces);
  size_t receive();
  void wait_for_client(short event, Pace& pace);

  const Socket& socket_;
  RequestReader& request_;
  const Bell* bell_;
  Pace upload_;
  Pace download_;
  const std::atomic<bool>& is_crowded_;
  const Clock::time_point start_ = Clock::now();
  bool has_read_ = false;

  int status_ = 0;
  int success_status_ = 200;
  std::string content_type_;
  std::vector<std::pair<std::string, std::string>> headers_;
  bool keeps_alive_ = true;
  bool is_chunked_ = false;
  bool has_sent_ = false;
  bool is_torn_ = false;  // A send has failed part of the way.
  bool is_finished_ = false;
  char last_written_ = '\n';
  size_t buffered_bytes_ = 0;
  std::array<char, kReplyBufferBytes> buffer_;
};

}  // namespace plimsoll::http

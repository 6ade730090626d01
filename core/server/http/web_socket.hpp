#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "core/server/http/socket_exchange.hpp"

namespace plimsoll::http {

// The rest of a connection whose request asked for a WebSocket. Messages pass in pieces, so none is ever held. Calls
// block, and throw Abandoned once the connection has ended.
class WebSocket {
 public:
  enum class Closing : uint16_t { going_away = 1001, policy = 1008, server_error = 1011, try_later = 1013 };

  // A read would have waited while the server stops. The socket can still be written to, and closed.
  struct Stopping : std::exception {};

  struct Piece {
    std::string_view bytes;
    bool is_text = true;
    bool is_last = false;  // Of its message.
  };

  // Throws Error unless the request is a WebSocket's handshake.
  static void check_request(SocketExchange& exchange);

  // Answers the handshake, with `protocol` if the client offers it. A client that stays silent for `idle_seconds`, or
  // sends a longer message, is dropped.
  WebSocket(SocketExchange& exchange, std::string_view protocol, double idle_seconds, int64_t max_message_bytes,
            std::function<bool()> is_stopping);
  WebSocket(const WebSocket&) = delete;
  WebSocket& operator=(const WebSocket&) = delete;
  ~WebSocket();

  Piece read(std::span<char> buffer);
  void write(std::string_view text, bool is_last = true);
  void close(Closing why);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace plimsoll::http

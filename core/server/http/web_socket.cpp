#include "core/server/http/web_socket.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/beast/websocket/stream.hpp>
#include <optional>
#include <string>
#include <utility>

namespace plimsoll::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
using beast::error_code;

constexpr size_t kKeyBytes = 24;
constexpr double kClosingSeconds = 2;
constexpr double kStopCheckSeconds = 0.25;

// The exchange's socket, as a synchronous stream for Beast.
struct Transport {
  using executor_type = asio::io_context::executor_type;

  // Beast makes a timer on it, which only its asynchronous calls use.
  static executor_type get_executor() {
    static asio::io_context never_run;
    return never_run.get_executor();
  }

  template <class Buffers>
  size_t read_some(const Buffers& buffers, error_code& error) {
    return on_first<asio::mutable_buffer>(buffers, error, [&](asio::mutable_buffer buffer) {
      return exchange.receive_switched({static_cast<char*>(buffer.data()), buffer.size()},
                                       closed_by ? *closed_by : await_input());
    });
  }
  template <class Buffers>
  size_t write_some(const Buffers& buffers, error_code& error) {
    return on_first<asio::const_buffer>(buffers, error, [&](asio::const_buffer buffer) {
      exchange.send_switched({static_cast<const char*>(buffer.data()), buffer.size()});
      return buffer.size();
    });
  }
  // The concept asks for these, and nothing calls them.
  template <class Buffers>
  size_t read_some(const Buffers& buffers);
  template <class Buffers>
  size_t write_some(const Buffers& buffers);

  template <class Buffer, class Buffers, class Transfer>
  static size_t on_first(const Buffers& buffers, error_code& error, Transfer transfer) {
    error = {};
    try {
      for (const Buffer buffer : beast::buffers_range_ref(buffers)) {
        if (buffer.size() > 0) return transfer(buffer);
      }
    } catch (const Abandoned&) {
      error = asio::error::connection_reset;
    }
    return 0;
  }

  // Returns when the client's time is up.
  Deadline await_input() const {
    const Deadline deadline = deadline_after(idle_seconds);
    for (Deadline check = Clock::now(); check < deadline && !exchange.has_input(check);
         check = deadline_after(kStopCheckSeconds)) {
      if (is_stopping()) throw WebSocket::Stopping();
    }
    return deadline;
  }

  SocketExchange& exchange;
  double idle_seconds;
  std::function<bool()> is_stopping;
  std::optional<Deadline> closed_by;
};

// The server closes the socket when the route returns.
void teardown(beast::role_type, Transport&, error_code& error) { error = {}; }

bool lists(std::string_view header, std::string_view word) { return beast::http::token_list(header).exists(word); }

void require_no(const error_code& error) {
  if (error) throw Abandoned();
}

}  // namespace

struct WebSocket::State {
  beast::websocket::stream<Transport, false> stream;
};

void WebSocket::check_request(SocketExchange& exchange) {
  if (exchange.method() == "GET" && lists(exchange.header("Connection"), "upgrade") &&
      lists(exchange.header("Upgrade"), "websocket") && exchange.header("Sec-WebSocket-Version") == "13" &&
      exchange.header("Sec-WebSocket-Key").size() == kKeyBytes) {
    return;
  }
  exchange.set_header("Upgrade", "websocket");
  exchange.set_header("Sec-WebSocket-Version", "13");
  throw Error(426, "this route is a WebSocket; a proxy must pass on the headers Upgrade and Connection");
}

WebSocket::WebSocket(SocketExchange& exchange, std::string_view protocol, double idle_seconds,
                     int64_t max_message_bytes, std::function<bool()> is_stopping)
    : state_(new State{
          beast::websocket::stream<Transport, false>(Transport{exchange, idle_seconds, std::move(is_stopping)})}) {
  beast::websocket::request_type request(beast::http::verb::get, "/", 11);
  for (const char* name : {"Connection", "Upgrade", "Sec-WebSocket-Version", "Sec-WebSocket-Key"}) {
    request.set(name, exchange.header(name));
  }
  request.set("Host", "localhost");
  const std::string chosen(lists(exchange.header("Sec-WebSocket-Protocol"), protocol) ? protocol : "");
  state_->stream.set_option(beast::websocket::stream_base::decorator([chosen](beast::websocket::response_type& reply) {
    reply.set("Server", "Plimsoll");
    if (!chosen.empty()) reply.set("Sec-WebSocket-Protocol", chosen);
  }));
  state_->stream.read_message_max(max_message_bytes);
  state_->stream.auto_fragment(false);
  exchange.switch_protocols();
  error_code error;
  state_->stream.accept(request, error);
  require_no(error);
}

WebSocket::~WebSocket() = default;

WebSocket::Piece WebSocket::read(std::span<char> buffer) {
  error_code error;
  const size_t bytes = state_->stream.read_some(asio::mutable_buffer(buffer.data(), buffer.size()), error);
  require_no(error);
  return {{buffer.data(), bytes}, state_->stream.got_text(), state_->stream.is_message_done()};
}

void WebSocket::write(std::string_view text, bool is_last) {
  error_code error;
  state_->stream.write_some(is_last, asio::const_buffer(text.data(), text.size()), error);
  require_no(error);
}

void WebSocket::close(Closing why) {
  state_->stream.next_layer().closed_by = deadline_after(kClosingSeconds);
  error_code ignored;
  state_->stream.close(beast::websocket::close_reason(static_cast<uint16_t>(why)), ignored);
}

}  // namespace plimsoll::http

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

namespace plimsoll::http {

// Ignores the case of ASCII letters.
bool same_word(std::string_view one, std::string_view other);

// Parses the requests of one connection in a fixed buffer. It knows no socket. What is malformed throws Error, after
// which there is no next request.
class RequestReader {
 public:
  RequestReader();
  ~RequestReader();

  // Where to put more bytes, when a call below has asked for them. Never empty then.
  std::span<char> space();
  void commit(size_t bytes);
  // Nothing of this request has come.
  bool is_blank() const;

  // False if it needs more bytes.
  bool parse_head();
  // These last until the next request, and are empty where the head was not understood.
  std::string_view method() const;
  std::string_view path() const;
  std::string_view query() const;
  std::string_view header(std::string_view name) const;
  std::optional<int64_t> content_length() const;
  bool is_http_1_1() const;

  // All of the body or as much as is worth waiting for. True of a chunked one, whose size is unknown.
  bool holds_start_of_body() const;
  // 0 if it needs more bytes or the body has ended.
  size_t take_body(std::span<char> destination);
  bool has_ended() const;
  // Drops the rest of the body, if its length is known and all of it is here.
  void skip_received_body();

  bool allows_next() const;
  void begin_next();

 private:
  class Parser;
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace plimsoll::http

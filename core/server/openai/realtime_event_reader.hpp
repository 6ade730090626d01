#pragma once

#include <boost/json/object.hpp>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace plimsoll::openai {

// Reads one event of a client as it comes. The field "audio", which may be megabytes, is decoded and passed on in
// pieces. Only the rest is kept.
class RealtimeEventReader {
 public:
  explicit RealtimeEventReader(std::function<void(std::span<const char>)> take_audio)
      : take_audio_(std::move(take_audio)) {}

  void add(std::string_view bytes);
  // The event, with an empty "audio" if it had one. Throws http::Error.
  boost::json::object finish();

 private:
  void add_to_text(char byte);
  void add_to_audio(char byte);
  void decode_digits();

  std::function<void(std::span<const char>)> take_audio_;
  std::string text_;
  std::string digits_;
  std::string escape_;  // In the audio, as far as it has come.
  std::string fault_;
  int depth_ = 0;
  int commas_ = 0;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
  bool is_in_audio_ = false;
};

}  // namespace plimsoll::openai

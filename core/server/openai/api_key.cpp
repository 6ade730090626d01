#include "core/server/openai/api_key.hpp"

#include <algorithm>

#include "core/memory/media_digest.hpp"
#include "core/server/http/request_reader.hpp"

namespace plimsoll::openai {
namespace {

// Its time depends only on the length of what was given.
bool is_key(std::string_view given, std::string_view key) {
  if (key.empty()) return false;
  volatile size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<unsigned char>(given[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

std::string_view bearer_token(const http::Exchange& exchange) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view given = exchange.header("Authorization");
  if (!http::same_word(given.substr(0, kScheme.size()), kScheme)) return {};
  return given.substr(std::min(given.find_first_not_of(' ', kScheme.size()), given.size()));
}

// A browser can set no other header of a WebSocket.
std::string_view key_among_protocols(const http::Exchange& exchange) {
  constexpr std::string_view kPrefix = "openai-insecure-api-key.";
  const std::string_view protocols = exchange.header("Sec-WebSocket-Protocol");
  const size_t start = protocols.find(kPrefix);
  if (start == std::string_view::npos) return {};
  const std::string_view rest = protocols.substr(start + kPrefix.size());
  return rest.substr(0, rest.find_first_of(", "));
}

}  // namespace

// Some clients send both headers, and only one is right.
std::string_view accepted_key(const ServerSettings& settings, const http::Exchange& exchange) {
  for (const std::string_view given :
       {bearer_token(exchange), exchange.header("x-api-key"), key_among_protocols(exchange)}) {
    const auto matches = [&](const std::string& key) { return is_key(given, key); };
    if (std::ranges::count_if(settings.api_keys, matches) > 0) return given;
  }
  return {};
}

std::string scoped_salt(const ServerSettings& settings, const http::Exchange& exchange, std::string_view cache_salt) {
  const MediaKey salt = MediaDigest().add(accepted_key(settings, exchange)).add(cache_salt).finish();
  return {salt.begin(), salt.end()};
}

}  // namespace plimsoll::openai

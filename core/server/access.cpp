#include "core/server/access.hpp"

#include <algorithm>

#include "core/server/http/request_reader.hpp"
#include "core/support/plain_text.hpp"

namespace plimsoll {
namespace {

constexpr size_t kMaxEchoedBytes = 2048;

// Its time depends only on the length of what was given.
bool is_key(std::string_view given, std::string_view key) {
  if (key.empty()) return false;
  volatile size_t difference = given.size() ^ key.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<unsigned char>(given[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

}  // namespace

bool has_api_key(const ServerSettings& settings, const http::Exchange& exchange) {
  if (settings.api_keys.empty()) return true;
  constexpr std::string_view kScheme = "Bearer ";
  std::string_view given = exchange.header("Authorization");
  if (!http::same_word(given.substr(0, kScheme.size()), kScheme)) return false;
  given.remove_prefix(std::min(given.find_first_not_of(' ', kScheme.size()), given.size()));
  return std::ranges::count_if(settings.api_keys, [&](const std::string& key) { return is_key(given, key); }) > 0;
}

bool share_with_origin(const ServerSettings& settings, http::Exchange& exchange) {
  if (settings.allowed_origins.empty()) return false;
  exchange.set_header("Vary", "Origin");
  const std::string_view origin = exchange.header("Origin");
  const auto allowed = std::ranges::find_if(
      settings.allowed_origins, [&](const std::string& one) { return one == "*" || http::same_word(one, origin); });
  if (origin.empty() || allowed == settings.allowed_origins.end()) return false;
  exchange.set_header("Access-Control-Allow-Origin", *allowed == "*" ? "*" : single_line(origin));
  exchange.set_header("Access-Control-Expose-Headers", "Retry-After");
  return true;
}

bool is_from_other_origin(const http::Exchange& exchange) {
  const std::string_view origin = exchange.header("Origin");
  // No page can set the second, and it holds behind a proxy that rewrites Host.
  if (origin.empty() || exchange.header("Sec-Fetch-Site") == "same-origin") return false;
  const size_t scheme_end = origin.find("://");
  return scheme_end == std::string_view::npos ||
         !http::same_word(origin.substr(scheme_end + 3), exchange.header("Host"));
}

bool is_from_domain(const http::Exchange& exchange) {
  std::string_view host = exchange.header("Origin");
  const size_t scheme_end = host.find("://");
  if (scheme_end == std::string_view::npos) return false;
  host.remove_prefix(scheme_end + 3);
  if (host.starts_with('[')) return false;
  host = host.substr(0, host.find(':'));
  return host != "localhost" && !host.ends_with(".localhost") &&
         host.find_first_not_of("0123456789.") != std::string_view::npos;
}

bool is_preflight(const http::Exchange& exchange) {
  return exchange.method() == "OPTIONS" && !exchange.header("Origin").empty() &&
         !exchange.header("Access-Control-Request-Method").empty();
}

void answer_preflight(http::Exchange& exchange) {
  exchange.set_header("Access-Control-Allow-Methods", "GET, HEAD, POST");
  // A wildcard would not cover Authorization.
  const std::string_view asked = exchange.header("Access-Control-Request-Headers").substr(0, kMaxEchoedBytes);
  if (!asked.empty()) exchange.set_header("Access-Control-Allow-Headers", single_line(asked));
  exchange.set_header("Access-Control-Max-Age", "600");
  exchange.begin(204, "");
}

}  // namespace plimsoll

#pragma once

#include <functional>
#include <string_view>

#include "core/server/http/socket_exchange.hpp"
#include "core/server/openai/context.hpp"

namespace plimsoll::openai {

inline constexpr std::string_view kRealtimePath = "/v1/realtime";

// A transcription session of OpenAI's Realtime API, over a WebSocket. Until the handshake it fails as any route does,
// and after it with an event. Once `is_stopping`, it ends as soon as it has transcribed what has come.
void realtime(Context& context, http::SocketExchange& exchange, const std::function<bool()>& is_stopping);

}  // namespace plimsoll::openai

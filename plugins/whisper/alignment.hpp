// When each token is spoken: dynamic time warping over the attention of the alignment heads.
#pragma once

#include <cstdint>
#include <span>

#include <plimsoll/sdk/abi.h>

namespace plimsoll::whisper {

int64_t alignment_workspace_bytes(int64_t tokens, int64_t ticks);

// `start_ticks[i]` becomes the tick at which the token that position `first_position + i` predicts begins.
void align(const plimsoll_attention& attention, int32_t first_position, int32_t ticks, std::span<int32_t> start_ticks);

}  // namespace plimsoll::whisper

// What speculative decoding adds to the plan of a model that generates text.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "core/memory/planner.hpp"
#include "core/memory/range.hpp"
#include "core/settings/speculation.hpp"

namespace plimsoll {

struct Footprint;

inline constexpr std::string_view kDraftModel = "draft model";
inline constexpr std::string_view kPromptLookup = "prompt lookup";

// The speculator's lists.
inline constexpr int64_t kDraftBytesPerAdmittedSequence = 64;
inline constexpr int64_t kDraftBytesPerSequence = 128;

// Drafts pay only in a small batch, so the table of n-grams is for a few contexts.
inline int64_t looked_up_tokens(const Capacity& capacity) {
  return capacity.context * std::min<int64_t>(capacity.sequences(), 2);
}

// Unless they were asked for, the least plan has no drafts.
void add_draft_raise(const ModelSpec& spec, const Settings& settings, const Circumstances& circumstances,
                     Range<Capacity>& range);

// That of `spec.draft`. It has a KV cache of its own, of one context.
Capacity draft_capacity(const ModelSpec& spec, const Speculation& speculation, const Capacity& capacity,
                        bool is_on_gpus);

// The draft model's one allocation on each device, or 0.
int64_t draft_arena_bytes(const ModelSpec& spec, const Speculation& speculation, const Capacity& capacity,
                          const kernels::Sizing& sizing, bool is_on_gpus);

void add_draft_lines(const ModelSpec& spec, const Speculation& speculation, int64_t arena_bytes, int64_t gpus,
                     Footprint& footprint);

}  // namespace plimsoll

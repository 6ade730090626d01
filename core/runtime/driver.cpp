#include "core/runtime/driver.hpp"

#include <algorithm>
#include <stdexcept>

#include "core/memory/host_arena.hpp"
#include "core/sdk/attributes.hpp"
#include "core/support/error.hpp"

namespace plimsoll {
namespace {

const text::Tokenizer& tokenizer_at(const void* context) { return *static_cast<const text::Tokenizer*>(context); }

int32_t find_token(const void* context, plimsoll_text token) {
  return context == nullptr ? -1 : tokenizer_at(context).find(sdk::to_view(token)).value_or(-1);
}

plimsoll_text token_bytes(const void* context, int32_t token) {
  return context == nullptr ? plimsoll_text{} : sdk::to_text(tokenizer_at(context).bytes(token));
}

int64_t encode_text(const void* context, plimsoll_text text, int32_t* tokens, size_t capacity) {
  if (context == nullptr) return -1;
  try {
    const std::vector<int32_t> all = tokenizer_at(context).encode(sdk::to_view(text), {.parse_added = false});
    std::copy_n(all.begin(), std::min(all.size(), capacity), tokens);
    return std::ssize(all);
  } catch (const std::exception&) {
    return -1;
  }
}

}  // namespace

Driver::Driver(const plimsoll_driver& table, ConfigFiles& files, const text::Tokenizer* tokenizer)
    : table_(table),
      vocabulary_{sizeof(vocabulary_), tokenizer, find_token, token_bytes, encode_text},
      shared_(nullptr, table.close) {
  files.serve([&] {
    void* shared = nullptr;
    if (const char* error = table.open(&files.table(), &vocabulary_, &shared)) throw std::runtime_error(error);
    shared_.reset(shared);
  });
}

std::span<const int32_t> Driver::suppressed() const {
  size_t count = 0;
  const int32_t* tokens = table_.suppressed(shared_.get(), &count);
  return {tokens, count};
}

void Driver::check_options(std::span<const plimsoll_attribute> options) const {
  const HostArena state(state_bytes());
  begin(state.data(), options);
}

void Driver::begin(std::byte* state, std::span<const plimsoll_attribute> options) const {
  if (const char* error = table_.begin(shared_.get(), state, options.data(), options.size())) throw UsageError(error);
}

plimsoll_action Driver::advance(std::byte* state, plimsoll_event event) const {
  event.size = sizeof(event);
  plimsoll_action action{.size = sizeof(action)};
  if (const char* error = table_.advance(state, &event, &action)) throw std::runtime_error(error);
  return action;
}

void Driver::constrain(const std::byte* state, std::span<const int32_t> generated, plimsoll_rule& rule) const {
  table_.constrain(state, generated.data(), generated.size(), &rule);
}

}  // namespace plimsoll

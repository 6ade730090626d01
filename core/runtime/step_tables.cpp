#include "core/runtime/step_tables.hpp"

#include <algorithm>

#include "core/runtime/op_rows.hpp"
#include "core/runtime/prompt_images.hpp"
#include "core/support/error.hpp"

namespace plimsoll {
namespace {

constexpr auto kPageTokens = static_cast<int32_t>(kernels::kPageTokens);
constexpr int32_t kNoSlot = -1;

kernels::SpanBounds bounds_of(std::span<const kernels::AttentionSpan> spans) {
  kernels::SpanBounds bounds;
  for (const kernels::AttentionSpan& span : spans) {
    bounds.rows = std::max<int64_t>(bounds.rows, span.rows);
    bounds.tokens = std::max<int64_t>(bounds.tokens, span.tokens);
    if (span.rows > kernels::kMaxDecodeSpanRows) ++bounds.prefill_spans;
  }
  return bounds;
}

GridPosition grid_position(const ChunkInput& input, int32_t position) {
  return input.images != nullptr ? input.images->grid_position(position) : GridPosition{position, position, position};
}

// The beams of a request share a span, so that its encoded item is read once.
void add_memory_rows(std::vector<kernels::AttentionSpan>& spans, const ChunkInput& input, int32_t first_row,
                     const ModelSpec& spec, const DeviceLayout& layout) {
  const auto item_page =
      static_cast<int32_t>(input.chunk.request * layout.pages_per_item) + input.memory_rows.begin / kPageTokens;
  if (spans.empty() || spans.back().first_page != item_page) {
    const int32_t seen = input.memory_rows.end - input.memory_rows.begin;
    spans.push_back({first_row, 0, seen > 0 ? seen : static_cast<int32_t>(spec.memory_tokens), item_page});
  }
  spans.back().rows += input.chunk.rows;
}

// Lengthens each of the equal runs that a list is made of.
template <class Item>
void pad_runs(std::vector<Item>& list, int64_t runs, int64_t length, const Item& padding) {
  const int64_t filled = std::ssize(list) / runs;
  if (filled == length) return;
  list.resize(runs * length);
  for (int64_t run = runs - 1; run >= 0; --run) {
    const auto from = list.begin() + run * filled;
    const auto to = list.begin() + run * length;
    if (run > 0) std::copy_backward(from, from + filled, to + filled);
    std::fill(to + filled, to + length, padding);
  }
}

}  // namespace

StepTables::StepTables(const ModelSpec& spec, const Capacity& capacity, const DeviceLayout& layout)
    : spec_(spec), layout_(layout), capacity_(capacity) {
  if (spec.takes(InputKind::image)) grid_.reserve(capacity.step_rows);
  tokens_.reserve(capacity.step_rows);
  positions_.reserve(capacity.step_rows);
  slots_.reserve(capacity.groups.count() * capacity.step_rows);
  if (spec.adapters > 0) adapters_.reserve(capacity.step_rows);
  if (capacity.keeps_images_whole) row_ends_.reserve(capacity.step_rows);
  block_table_.reserve(capacity.block_table_length());
  sequence_spans_.reserve(capacity.groups.count() * capacity.sequences());
  if (capacity.has_states) state_slots_.reserve(capacity.sequences());
  memory_spans_.reserve(capacity.requests);
}

void StepTables::fill(std::span<const ChunkInput> chunks) {
  for (auto* list : {&tokens_, &positions_, &slots_, &adapters_, &block_table_}) list->clear();
  grid_.clear();
  sequence_spans_.clear();
  state_slots_.clear();
  memory_spans_.clear();
  for (const ChunkInput& input : chunks) {
    const Chunk& chunk = input.chunk;
    const auto first_row = static_cast<int32_t>(tokens_.size());
    const int32_t end = chunk.first_position + chunk.rows;
    add_pages(input, first_row, 0);
    if (capacity_.has_states) state_slots_.push_back(input.state_slot);
    for (const int32_t token : input.tokens) tokens_.push_back(token < 0 ? spec_.image.stand_in : token);
    if (spec_.adapters > 0) adapters_.resize(tokens_.size(), input.adapter);
    if (input.last_selection) tokens_.back() = kernels::selected_token(*input.last_selection);
    for (int32_t position = chunk.first_position; position < end; ++position) {
      positions_.push_back(input.is_long ? position + kernels::kLongSequence : position);
      if (spec_.takes(InputKind::image)) grid_.push_back(grid_position(input, position));
    }
    if (!layout_.memories.empty()) add_memory_rows(memory_spans_, input, first_row, spec_, layout_);
  }
  sequence_bounds_ = bounds_of(sequence_spans_);
  memory_bounds_ = bounds_of(memory_spans_);
  for (int32_t group = 1; group < capacity_.groups.count(); ++group) {
    for (size_t i = 0; i < chunks.size(); ++i) add_pages(chunks[i], first_row(i), group);
  }
  if (capacity_.keeps_images_whole) find_row_ends(chunks);
}

// The block table has no entries for the places behind a window, which no row reads.
void StepTables::add_pages(const ChunkInput& input, int32_t first_row, int32_t group) {
  const PageGroups& groups = capacity_.groups;
  const bool slides = group >= groups.full;
  const std::span<const PageId> pages = slides ? input.sliding.pages : input.pages;
  const int32_t first_place = slides ? input.sliding.first_place : 0;
  const int64_t stride = slides ? groups.sliding : groups.full;
  const int32_t column = slides ? group - groups.full : group;

  const Chunk& chunk = input.chunk;
  const int32_t end = chunk.first_position + chunk.rows;
  const int32_t origin = static_cast<int32_t>(block_table_.size()) - first_place;
  sequence_spans_.push_back({first_row, chunk.rows, end, origin});
  const int64_t places = divide_up(end, kPageTokens) - first_place;
  for (int64_t place = 0; place < places; ++place) block_table_.push_back(pages[place * stride + column]);
  for (int32_t position = chunk.first_position; position < end; ++position) {
    slots_.push_back(block_table_[origin + position / kPageTokens] * kPageTokens + position % kPageTokens);
  }
}

void StepTables::find_row_ends(std::span<const ChunkInput> chunks) {
  row_ends_.clear();
  for (size_t i = 0; i < chunks.size(); ++i) {
    if (chunks[i].images == nullptr) continue;
    const int32_t first = chunks[i].chunk.first_position;
    const int32_t end = first + chunks[i].chunk.rows;
    for (const ItemPlace& item : chunks[i].images->items_from(first)) {
      if (item.first_token >= end) break;
      const int32_t item_end = item.first_token + item.tokens();
      PLIMSOLL_CHECK(item_end <= end);
      while (row_ends_.size() < positions_.size()) {
        row_ends_.push_back(positions_[row_ends_.size()] % kernels::kLongSequence + 1);
      }
      const int32_t start = std::max(first, item.first_token);
      std::fill_n(row_ends_.begin() + first_row(i) + (start - first), item_end - start, item_end);
    }
  }
}

void StepTables::pad(int64_t rows) {
  const kernels::AttentionSpan no_rows{.first_row = static_cast<int32_t>(tokens_.size())};
  tokens_.resize(rows);
  positions_.resize(rows);
  if (spec_.takes(InputKind::image)) grid_.resize(rows);
  pad_runs(slots_, capacity_.groups.count(), rows, kNoSlot);
  if (spec_.adapters > 0) adapters_.resize(rows);
  pad_runs(sequence_spans_, capacity_.groups.count(), rows, no_rows);
  if (!layout_.memories.empty()) memory_spans_.resize(std::min(rows, capacity_.requests), no_rows);
  sequence_bounds_ = {1, capacity_.context};
  memory_bounds_ = {std::min(rows, capacity_.beams), spec_.memory_tokens};
}

void StepTables::upload(kernels::Device& device) const {
  const auto send = [&](kernels::Address to, const auto& list) {
    if (!list.empty()) device.upload(to, std::as_bytes(std::span(list)));
  };
  const StepTensors& step = layout_.step;
  send(step.tokens, tokens_);
  send(step.positions, positions_);
  send(step.grid, grid_);
  send(step.slots, slots_);
  send(step.adapters, adapters_);
  send(step.row_ends, row_ends_);
  send(step.block_table, block_table_);
  send(step.sequence_spans, sequence_spans_);
  send(step.state_slots, state_slots_);
  send(step.memory_spans, memory_spans_);
}

kernels::Op StepTables::fit(const Instruction& instruction) const {
  kernels::Op op = instruction.op;
  shrink(op, rows());
  if (auto* attention = std::get_if<kernels::Attention>(&op)) {
    attention->span_count = instruction.on_memory ? std::ssize(memory_spans_) : span_count();
    attention->spans =
        attention->spans + instruction.page_group * span_count() * int64_t{sizeof(kernels::AttentionSpan)};
    attention->bounds = instruction.on_memory ? memory_bounds_ : sequence_bounds_;
    if (instruction.sees_whole_images && !row_ends_.empty()) attention->row_ends = layout_.step.row_ends;
  }
  if (auto* store = std::get_if<kernels::StoreKv>(&op)) {
    store->slots = store->slots + instruction.page_group * rows() * int64_t{sizeof(int32_t)};
  }
  if (auto* conv = std::get_if<kernels::CausalConv>(&op)) conv->states.span_count = span_count();
  if (auto* delta = std::get_if<kernels::GatedDelta>(&op)) delta->states.span_count = span_count();
  return op;
}

}  // namespace plimsoll

#include "core/runtime/speech_engine.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "core/graph/plugin_struct.hpp"
#include "core/runtime/warm_up.hpp"
#include "core/sdk/attributes.hpp"
#include "core/support/error.hpp"
#include "kernels/device_fault.hpp"

namespace plimsoll {
namespace {

constexpr size_t kMaxLanguageBytes = 64;

// What a driver asks for is checked like any other input: a faulty plugin fails its request, and nothing more.
void expect(bool condition, const char* fault) {
  if (!condition) throw std::runtime_error(std::string("the plugin ") + fault);
}

// Lends one request's alignment heads to its driver, for one event.
struct AttentionReader {
  Executor& executor;
  const ModelSpec& spec;
  std::span<float> staging;
  RequestId request;
  int64_t positions;
  std::exception_ptr& fault;

  static float* weights(void* context, int32_t head, int32_t first_position, int32_t rows, int32_t columns) {
    const AttentionReader& self = *static_cast<AttentionReader*>(context);
    if (head < 0 || head >= std::ssize(self.spec.alignment_heads) || first_position < 0 || rows < 1 ||
        rows > self.positions - first_position || columns < 1 || columns > self.spec.memory_tokens) {
      return nullptr;
    }
    try {
      self.executor.read_attention(self.request, head, first_position, columns,
                                   self.staging.first(int64_t{rows} * columns));
    } catch (const kernels::DeviceFault&) {
      self.fault = std::current_exception();
      return nullptr;
    }
    return self.staging.data();
  }
};

}  // namespace

SpeechEngine::SpeechEngine(const ModelSpec& spec, const Capacity& capacity, kernels::Device& device,
                           const Checkpoint* checkpoint, const Driver& driver, MediaCache& cache,
                           kernels::Address scratch)
    : spec_(spec),
      capacity_(capacity),
      driver_(driver),
      host_arena_(lay_out_host(spec, capacity).arena.bytes()),
      host_(lay_out_host(spec, capacity, host_arena_.data())),
      executor_(spec, capacity, device, checkpoint, host_.staging, scratch),
      scheduler_(capacity.scheduler_limits()),
      window_encoder_(spec, executor_, cache, host_.staging),
      selections_(capacity.logit_rows()) {
  PLIMSOLL_CHECK(driver.state_bytes() <= spec.driver_state_bytes && capacity.beams <= kMaxBeams);
  executor_.suppress(driver.suppressed());
  requests_.reserve(capacity.requests);
  for (const RequestStorage& storage : host_.requests)
    requests_.push_back({Search(scheduler_, host_.sequences, storage.best)});
  chunks_.reserve(capacity.sequences());
  logit_rows_.reserve(capacity.logit_rows());
  logit_uses_.reserve(capacity.logit_rows());
  rules_.reserve(capacity.logit_rows());
  prompts_done_.reserve(capacity.requests);
  warm_up(spec, capacity, host_, executor_);
}

template <class Work>
void SpeechEngine::on_behalf_of(RequestId id, Work work) {
  if (!requests_[id].listener) return;  // It failed earlier in this step.
  try {
    work();
  } catch (const kernels::DeviceFault&) {
    throw;
  } catch (const std::exception& error) {
    if (fault_) std::rethrow_exception(fault_);
    if (!requests_[id].listener) throw;  // From its own on_finish, so there is nobody left to tell.
    finish(id, {.error = error.what()});
  }
}

RequestId SpeechEngine::submit(SpeechRequest request) {
  const RequestId id = scheduler_.admit(static_cast<int32_t>(capacity_.beams));
  Request& slot = requests_[id];
  slot.window = AudioWindow(std::move(request.audio), host_.requests[id].samples);
  slot.has_item = slot.is_held = false;
  slot.random = Random(request.seed);
  slot.listener = std::move(request.listener);
  on_behalf_of(id, [&] {
    driver_.begin(host_.requests[id].driver.data(), request.options);
    deliver(id, {.kind = PLIMSOLL_STARTED});
  });
  return id;
}

void SpeechEngine::resume(RequestId id) {
  Request& request = requests_[id];
  if (!request.is_held || request.listener->is_behind()) return;
  request.is_held = false;
  scheduler_.queue_encode(id);
}

bool SpeechEngine::step() {
  const Step& step = scheduler_.next_step();
  if (step.is_empty()) return false;
  if (step.encode) {
    on_behalf_of(*step.encode, [&] { read_window(*step.encode); });
  } else {
    decode(step);
  }
  return true;
}

void SpeechEngine::read_window(RequestId id) {
  AudioWindow& audio = requests_[id].window;
  const plimsoll_action& read = requests_[id].read;
  audio.move_to(read.first_sample);
  requests_[id].listener->on_progress(seconds(audio.first_sample()));
  const bool is_cut_short = read.max_samples > 0 && read.max_samples < std::ssize(audio.samples());
  const std::span<const float> samples = is_cut_short ? audio.samples().first(read.max_samples) : audio.samples();
  MediaCache::Entry entry = window_encoder_.read(samples);
  const plimsoll_window window{sizeof(window), std::ssize(samples), audio.is_last() && !is_cut_short ? 1 : 0,
                               window_encoder_.features().data()};
  deliver(id, {.kind = PLIMSOLL_WINDOW_READ, .window = &window}, std::move(entry));
}

void SpeechEngine::decode(const Step& step) {
  chunks_.clear();
  logit_rows_.clear();
  logit_uses_.clear();
  rules_.clear();
  int32_t first_row = 0;
  for (const Chunk& chunk : step.chunks) {
    chunks_.push_back({chunk, host_.sequences[chunk.sequence].tokens.subspan(chunk.first_position, chunk.rows),
                       scheduler_.pages(chunk.sequence), requests_[chunk.request].search.order().keep_attention != 0});
    want_logits(chunk, first_row);
    first_row += chunk.rows;
  }
  executor_.decode(step.copies, chunks_);
  for (size_t first = 0; first < logit_rows_.size(); first += executor_.tile_rows()) {
    const size_t count = std::min(executor_.tile_rows(), logit_rows_.size() - first);
    executor_.compute_logits(std::span(logit_rows_).subspan(first, count));
    executor_.select(std::span(rules_).subspan(first, count), {}, std::span(selections_).subspan(first));
  }

  // Only now may drivers run: they fork sequences, and their attention reads use the scratch arena.
  for (size_t i = 0; i < logit_uses_.size(); ++i) {
    const LogitUse& use = logit_uses_[i];
    on_behalf_of(use.request, [&] {
      Search& search = requests_[use.request].search;
      if (use.probes) search.set_probe(selections_[i].probe_logprob);
      if (use.chooses && search.offer(use.sequence, selections_[i])) conclude_search(use.request);
    });
  }
  for (const RequestId id : prompts_done_) on_behalf_of(id, [&] { conclude_search(id); });
  prompts_done_.clear();
}

void SpeechEngine::want_logits(const Chunk& chunk, int32_t first_row) {
  const Search& search = requests_[chunk.request].search;
  const plimsoll_decode& order = search.order();
  const int32_t last = chunk.first_position + chunk.rows - 1;
  const bool at_end = last == search.length() - 1;
  const bool chooses = at_end && order.max_new_tokens > 0;
  const auto want = [&](int32_t position, kernels::SelectRule rule, bool choice) {
    const bool probes = position == order.probe_position;
    if (probes) rule.probe = order.probe_token;
    logit_rows_.push_back(first_row + position - chunk.first_position);
    logit_uses_.push_back({chunk.request, chunk.sequence, probes, choice});
    rules_.push_back(rule);
  };
  const bool holds_probe = order.probe_position >= chunk.first_position && order.probe_position <= last;
  if (holds_probe && !(chooses && order.probe_position == last)) want(order.probe_position, {}, false);
  if (chooses) want(last, rule_for(chunk), true);
  if (at_end && !chooses) prompts_done_.push_back(chunk.request);
}

kernels::SelectRule SpeechEngine::rule_for(const Chunk& chunk) {
  Request& request = requests_[chunk.request];
  const auto vocabulary = static_cast<int32_t>(spec_.vocabulary());
  plimsoll_rule asked{.size = sizeof(asked), .allowed = {{0, vocabulary}}};
  driver_.constrain(host_.requests[chunk.request].driver.data(), request.search.generated(chunk.sequence), asked);

  const auto within = [&](plimsoll_token_range range, int32_t least) {
    const int32_t begin = std::clamp(range.begin, least, vocabulary);
    return kernels::TokenRange{begin, std::clamp(range.end, begin, vocabulary)};
  };
  kernels::SelectRule rule{.pooled = within(asked.pooled, 0),
                           .temperature = request.search.order().temperature,
                           .count = request.search.candidates_per_beam()};
  for (size_t i = 0; i < rule.allowed.size(); ++i) {
    rule.allowed[i] = within(asked.allowed[i], i == 0 ? 0 : rule.allowed[i - 1].end);
  }
  if (rule.temperature > 0) rule.uniform = request.random.uniform();
  return rule;
}

void SpeechEngine::conclude_search(RequestId id) {
  Search& search = requests_[id].search;
  plimsoll_decoded decoded = search.conclude();
  const auto positions = static_cast<int64_t>(search.order().prompt_length + decoded.count) -
                         (decoded.count > 0 && decoded.stopped == 0 ? 1 : 0);  // At the limit, the last never ran.
  AttentionReader reader{executor_, spec_, host_.staging, id, positions, fault_};
  const plimsoll_attention attention{.size = sizeof(attention),
                                     .context = &reader,
                                     .head_count = static_cast<int32_t>(spec_.alignment_heads.size()),
                                     .weights = AttentionReader::weights,
                                     .workspace = host_.alignment_workspace.data(),
                                     .workspace_bytes = host_.alignment_workspace.size()};
  if (search.order().keep_attention != 0) decoded.attention = &attention;
  deliver(id, {.kind = PLIMSOLL_DECODED, .decoded = &decoded});
}

// Carries out the driver's actions until one has to wait for the scheduler.
void SpeechEngine::deliver(RequestId id, const plimsoll_event& first_event, MediaCache::Entry window) {
  Request& request = requests_[id];
  for (plimsoll_event event = first_event;;) {
    const plimsoll_action action = driver_.advance(host_.requests[id].driver.data(), event);
    if (fault_) std::rethrow_exception(fault_);
    switch (action.kind) {
      case PLIMSOLL_READ:
        request.read = action;
        request.is_held = true;
        return resume(id);
      case PLIMSOLL_ENCODE:
        expect(event.kind == PLIMSOLL_WINDOW_READ, "asked to encode a window that it had not just read");
        window_encoder_.encode(window, id);
        request.has_item = true;
        event = {.kind = PLIMSOLL_ENCODED};
        break;
      case PLIMSOLL_DECODE:
        return start_search(id, read_plugin_struct(action.decode));
      case PLIMSOLL_EMIT:
        emit(id, read_plugin_struct(action.segment));
        event = {.kind = PLIMSOLL_EMITTED};
        break;
      case PLIMSOLL_FINISH:
        expect(action.language.length <= kMaxLanguageBytes, "named a language in more than 64 bytes");
        return finish(id, {.language = std::string(sdk::to_view(action.language))});
      default:
        expect(false, "asked for an action that this engine does not have");
    }
  }
}

void SpeechEngine::emit(RequestId id, const plimsoll_segment& segment) {
  expect(std::cmp_less_equal(std::max(segment.token_count, segment.word_count), capacity_.context),
         "emitted a segment with more tokens or words than the context holds");
  requests_[id].listener->on_segment(segment);
}

void SpeechEngine::start_search(RequestId id, const plimsoll_decode& order) {
  const auto is_token = [&](int32_t token) { return token >= 0 && token < spec_.vocabulary(); };
  expect(requests_[id].has_item, "asked to decode before it had encoded");
  const auto length = static_cast<int64_t>(order.prompt_length);
  expect(length >= 1 && order.max_new_tokens >= 0 && length <= capacity_.context - order.max_new_tokens,
         "asked for more tokens than the context holds");
  expect(std::all_of(order.prompt, order.prompt + length, is_token), "gave a token outside the vocabulary");
  expect(order.probe_position < 0 || (order.probe_position < length && is_token(order.probe_token)),
         "probed outside its prompt or the vocabulary");
  expect(order.beams >= 1 && order.beams <= capacity_.beams, "asked for more beams than were planned");
  expect(order.temperature == 0 || (order.temperature > 0 && order.beams == 1), "sampled with several beams");
  expect(order.keep_attention == 0 || (capacity_.alignment && order.beams == 1), "asked for unplanned attention");
  requests_[id].search.start(id, order);
}

void SpeechEngine::finish(RequestId id, Outcome outcome) {
  Request& request = requests_[id];
  outcome.duration_seconds = seconds(request.window.first_sample() + std::ssize(request.window.samples()));
  outcome.damage = request.window.source().damage();
  request.window = {};
  scheduler_.finish(id);
  std::exchange(request.listener, nullptr)->on_finish(outcome);
}

}  // namespace plimsoll

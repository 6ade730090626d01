#include "core/runtime/text_engine.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "core/runtime/select_rule.hpp"
#include "core/support/error.hpp"

namespace plimsoll {
namespace {

// A mask that takes less than this, or than a step, is waited for in the step that needs it.
constexpr double kSlowMaskSeconds = 0.002;

double seconds_since(Deadline start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

std::string_view fault_of(TokenMask::Status status) {
  if (status == TokenMask::Status::too_large) return "the constraint takes more memory to follow than an answer may";
  if (status == TokenMask::Status::too_slow) return "the constraint takes more time to follow than a token may";
  return "no token of this model's vocabulary can follow under the constraint";
}

RequestId id_of(const TextRequest& request) { return request.id.value_or(-1); }

}  // namespace

TextEngine::TextEngine(const ModelSpec& spec, const Capacity& capacity, kernels::Device& device,
                       const Checkpoint* checkpoint, const ImageTools& image_tools, Sharing sharing,
                       const Drafting& drafting)
    : vocabulary_(static_cast<int32_t>(spec.vocabulary())),
      loop_(spec, capacity, device, checkpoint, std::move(sharing), *this),
      image_encoder_(spec, capacity, image_tools, loop_),
      speculator_(spec, capacity, device, loop_, drafting),
      requests_(capacity.scheduler_limits().requests),
      choices_(capacity.scheduler_limits().sequences) {
  if (spec.takes(InputKind::image)) to_encode_.reserve(requests_.size());
}

void TextEngine::submit(TextRequest& request, bool continues_batch) {
  const RequestId id = scheduler_.admit(request.rules().choices, request.rules().cache_scope, {true, continues_batch});
  request.id = id;
  requests_[id] = &request;
  if (request.masks() != nullptr) ++constrained_requests_;
  if (!request.images || request.images->is_encoded()) return start(request);
  to_encode_.push_back(&request);
}

// The first choice runs the prompt, and the others fork from it.
void TextEngine::start(TextRequest& request) {
  TextRequest::Choice& first = request.choices().front();
  open(first, scheduler_.start(id_of(request), static_cast<int32_t>(request.prompt().size()), first.tokens.data()));
  // The cache keeps no logits, so a row that has to be scored has to be computed.
  if (request.rules().prompt_logprobs) scheduler_.limit_reuse(first.sequence, 0);
}

void TextEngine::open(TextRequest::Choice& choice, SequenceId sequence) {
  choice.sequence = sequence;
  choices_[sequence] = &choice;
  speculator_.open(sequence);
}

void TextEngine::remove(TextRequest& request) {
  if (!request.id) return;
  if (request.masks() != nullptr) {
    request.masks()->withdraw();
    --constrained_requests_;
  }
  leave_encoder_queue(request);
  loop_.finish(*request.id);
  requests_[*request.id] = nullptr;
  request.id.reset();
  request.images.reset();
}

void TextEngine::pace(const TextRequest& request) {
  if (request.id) scheduler_.set_paused(*request.id, request.is_reader_behind());
}

bool TextEngine::step(double slice_seconds) {
  if (constrained_requests_ == 0) return loop_.step(slice_seconds);
  bool has_ended = false;
  const bool may_wait = !scheduler_.has_rows_to_run();
  for (TextRequest* request : requests_) {
    if (request == nullptr || request->masks() == nullptr || !resume_parked(*request, may_wait)) continue;
    has_ended = true;
    settle(id_of(*request));
  }
  const Deadline start = Clock::now();
  waited_seconds_ = 0;
  if (!loop_.step(slice_seconds)) return has_ended;
  step_seconds_ = seconds_since(start) - waited_seconds_;
  return true;
}

MaskWorkers::Task& TextEngine::task_of(const TextRequest& request, const TextRequest::Choice& choice) {
  return (*request.masks())[&choice - request.choices().data()];
}

bool TextEngine::await_mask(TextRequest& request, const MaskWorkers::Task& task) {
  const Deadline start = Clock::now();
  request.masks()->workers().wait(task);
  waited_seconds_ += seconds_since(start);
  if (task.mask.status() == TokenMask::Status::ok) return true;
  request.failure = {Error::Code::invalid_request, std::string(fault_of(task.mask.status()))};
  return false;
}

// A choice whose masks are slow keeps its pages, and sits out the steps of others until its mask is ready.
bool TextEngine::resume_parked(TextRequest& request, bool may_wait) {
  bool has_ended = false;
  for (TextRequest::Choice& choice : request.choices()) {
    MaskWorkers::Task& task = task_of(request, choice);
    if (!task.is_parked || choice.awaits_token || choice.finish != Finish::not_yet) continue;
    if (!may_wait && !request.masks()->workers().is_ready(task)) continue;
    task.is_parked = false;
    if (choice.generated < request.rules().max_tokens) {
      scheduler_.append(choice.sequence);
    } else {
      request.masks()->workers().wait(task);
      request.end(choice, task.mask.is_over() ? Finish::stop : Finish::length);
      has_ended = true;
    }
  }
  return has_ended;
}

void TextEngine::encode_unscheduled(PromptImages& images) {
  image_encoder_.look_ahead(images);
  image_encoder_.advance(images);
  image_encoder_.let_go(images);
}

void TextEngine::queue_media() {
  if (to_encode_.empty()) return;
  for (TextRequest* request : to_encode_) {
    if (!image_encoder_.look_ahead(*request->images)) break;
  }
  to_encode_.front()->has_begun = true;
  // The first may be waiting for a slot that a later one holds.
  const auto ready =
      std::ranges::find_if(to_encode_, [&](TextRequest* each) { return image_encoder_.is_ready(*each->images); });
  if (ready == to_encode_.end()) return;
  std::rotate(to_encode_.begin(), ready, ready + 1);
  to_encode_.front()->has_begun = true;
  scheduler_.queue_encode(id_of(*to_encode_.front()));
}

void TextEngine::encode(RequestId id) {
  TextRequest& request = *requests_[id];
  try {
    if (!image_encoder_.advance(*request.images)) return;
  } catch (const std::runtime_error& error) {
    request.failure = {Error::Code::invalid_request, error.what()};
  } catch (const std::bad_alloc&) {
    request.failure = {Error::Code::failed, "the system refused memory for an image that the plan allowed"};
  }
  if (request.failure) return remove(request);
  std::ranges::rotate(to_encode_, to_encode_.begin() + 1);
  if (!request.images->is_encoded()) return;
  leave_encoder_queue(request);
  start(request);
}

void TextEngine::leave_encoder_queue(const TextRequest& request) {
  if (std::erase(to_encode_, &request) > 0) image_encoder_.let_go(*request.images);
}

// The mask for a row of a draft would be known only once the row before it has been sampled, so a constraint has none.
bool TextEngine::size_drafts(const Step& step) {
  if (!speculator_.begin_step(step)) return false;
  for (size_t index = 0; index < step.chunks.size(); ++index) {
    const Chunk& chunk = step.chunks[index];
    if (!scheduler_.is_open(chunk) || chunk.rows > 1) continue;
    const TextRequest& request = *requests_[chunk.request];
    const TextRequest::Choice& choice = *choices_[chunk.sequence];
    const bool is_decoding = request.has_forked && (scheduler_.is_at_end(chunk) || choice.awaits_token);
    if (is_decoding && request.masks() == nullptr) speculator_.consider(index, request, choice);
  }
  return speculator_.size_drafts();
}

void TextEngine::add_drafts(const Step& step) {
  if (size_drafts(step)) speculator_.add_drafts();
}

ChunkInput TextEngine::input_of(const Chunk& chunk) {
  TextRequest& request = *requests_[chunk.request];
  request.note_first_position(chunk.first_position);
  if (request.masks() != nullptr) request.masks()->begin();
  return {.chunk = chunk,
          .tokens = choices_[chunk.sequence]->tokens.subspan(chunk.first_position, chunk.rows),
          .images = request.images.get(),
          .unread_rows = std::clamp(request.first_unscored_row() - chunk.first_position, 0, chunk.rows),
          .adapter = request.rules().adapter};
}

void TextEngine::score(const Chunk& chunk, int32_t first_row) {
  TextRequest& request = *requests_[chunk.request];
  const std::span<const int32_t> prompt = request.prompt();
  const int32_t end = std::min(chunk.first_position + chunk.rows, static_cast<int32_t>(prompt.size()) - 1);
  while (request.first_unscored_row() < end) {
    const int32_t position = request.take_unscored_row();
    PLIMSOLL_CHECK(position >= chunk.first_position);
    loop_.sampler().score({chunk.request}, first_row + position - chunk.first_position,
                          {prompt[position + 1], request.rules().prompt_logprobs.value_or(0)});
  }
}

void TextEngine::choose(const Chunk& chunk, int32_t first_row) {
  TextRequest& request = *requests_[chunk.request];
  TextRequest::Choice& own = *choices_[chunk.sequence];
  if (chunk.draft_rows > 0) return check_draft(request, own, chunk, first_row);
  const bool at_end = scheduler_.is_at_end(chunk);
  const int32_t last_row = first_row + chunk.rows - 1;
  if (request.has_forked) {
    if (at_end) choose_for(request, own, last_row);
    return;
  }
  if (request.rules().prompt_logprobs) {
    scheduler_.limit_reuse(chunk.sequence,
                           at_end ? static_cast<int32_t>(own.tokens.size()) : request.first_unscored_row());
  }
  if (!at_end) return;
  request.has_forked = true;
  if (request.rules().max_tokens == 0) return;
  for (TextRequest::Choice& choice : request.choices().subspan(1)) {
    open(choice, scheduler_.fork(chunk.sequence, choice.tokens.data()));
  }
  for (TextRequest::Choice& choice : request.choices()) choose_for(request, choice, last_row);
}

void TextEngine::choose_for(TextRequest& request, TextRequest::Choice& choice, int32_t row) {
  const TextRules& rules = request.rules();
  bool goes_on = choice.generated + 1 < rules.max_tokens;
  std::span<const uint32_t> mask;
  if (request.masks() != nullptr) {
    MaskWorkers::Task& task = task_of(request, choice);
    if (!await_mask(request, task)) return scheduler_.release(choice.sequence);
    // Whatever ignore_eos and min_tokens say, nothing can follow a whole answer.
    if (task.mask.is_over() && (request.masks()->rules().end_tokens.empty() || choice.generated < rules.min_tokens)) {
      request.end(choice, Finish::stop);
      return scheduler_.release(choice.sequence);
    }
    mask = task.mask.words();
    task.is_slow = task.seconds > std::max(kSlowMaskSeconds, step_seconds_);
    task.is_parked = task.is_slow || !goes_on;
    goes_on = !task.is_parked;
  }
  loop_.sampler().select({id_of(request), choice.sequence, true}, row, next_rule(rules, vocabulary_, choice.random),
                         request, request.tokens_of(choice), mask);
  choice.awaits_token = true;
  if (goes_on) scheduler_.append(choice.sequence);
}

// Each row is sampled with the rule and the random number that it would have had alone, after the rows before it.
void TextEngine::check_draft(TextRequest& request, TextRequest::Choice& choice, const Chunk& chunk, int32_t first_row) {
  loop_.sampler().reserve(chunk.rows);
  Random random = choice.random;
  for (int32_t row = 0; row < chunk.rows; ++row) {
    loop_.sampler().select({chunk.request, chunk.sequence, true}, first_row + row,
                           next_rule(request.rules(), vocabulary_, random), request,
                           choice.tokens.first(chunk.first_position + row + 1), {});
  }
}

void TextEngine::receive_checked(TextRequest& request, TextRequest::Choice& choice, int32_t token,
                                 const kernels::Scores& scores) {
  const bool is_as_drafted = choice.tokens[request.tokens_of(choice).size()] == token;
  choice.random.uniform();
  request.add_token(choice, token, scores);
  const bool has_ended = choice.finish != Finish::not_yet;
  if (is_as_drafted && !has_ended && request.room_tokens(choice) > 0 && speculator_.accept(choice.sequence)) return;
  speculator_.end_check(choice.sequence);
  has_ended ? scheduler_.release(choice.sequence) : scheduler_.append(choice.sequence);
}

void TextEngine::receive(const Sampler::Use& use, const kernels::Selection& selection, const kernels::Scores& scores) {
  TextRequest& request = *requests_[use.request];
  if (!use.chooses) return request.add_prompt_scores(scores);
  if (speculator_.skips_row(use.sequence)) return;
  TextRequest::Choice& choice = *choices_[use.sequence];
  choice.awaits_token = false;
  const bool is_checking = speculator_.is_checking(use.sequence);
  if (selection.count == 0) {
    if (is_checking) speculator_.end_check(use.sequence);
    // The device went on with token 0. With that in its place, the choice's pages may be cached.
    choice.tokens[request.tokens_of(choice).size()] = 0;
    request.failure = {Error::Code::failed, "no token can follow: each is ruled out, or the logits are not numbers"};
    return scheduler_.release(use.sequence);
  }
  const int32_t token = selection.tokens[0];
  if (is_checking) return receive_checked(request, choice, token, scores);
  MaskWorkers::Task* task = request.masks() == nullptr ? nullptr : &task_of(request, choice);
  request.add_token(choice, token, scores, task != nullptr && task->mask.is_thought(token));
  const bool has_ended = choice.finish != Finish::not_yet;
  if (task != nullptr && !has_ended) request.masks()->workers().start(*task, token);
  if (has_ended || choice.generated == request.rules().max_tokens) scheduler_.release(use.sequence);
}

void TextEngine::settle(RequestId id) {
  TextRequest& request = *requests_[id];
  if (request.rules().max_tokens == 0 && request.has_forked && !request.awaits_prompt_scores()) {
    for (TextRequest::Choice& choice : request.choices()) request.end(choice, Finish::length);
  }
  if (request.is_finished() || request.failure) remove(request);
  pace(request);
}

}  // namespace plimsoll

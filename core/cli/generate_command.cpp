#include <unistd.h>

#include <csignal>

#include "core/cli/answer_output.hpp"
#include "core/cli/channel_reader.hpp"
#include "core/cli/chat.hpp"
#include "core/cli/commands.hpp"
#include "core/cli/generation.hpp"
#include "core/cli/prompt_input.hpp"
#include "core/request/only_request.hpp"
#include "core/support/error.hpp"

namespace plimsoll {
namespace {

// The text, and its JSON twice over while that grows.
int64_t held_bytes(std::string_view text) {
  int64_t json_bytes = 0;
  for (const unsigned char byte : text) json_bytes += byte < ' ' ? 6 : byte == '"' || byte == '\\' ? 2 : 1;
  return std::ssize(text) + 2 * json_bytes;
}

void set_prompt(Request& request, std::string text, const Settings& settings, bool has_chat_template) {
  if (has_chat_template && !settings.raw) {
    Chat chat = opening_of_chat(settings);
    chat.messages.push_back(message("user", text, request.images.size()));
    request.prompt = std::move(chat);
  } else if (is_given(settings, "system-prompt")) {
    throw UsageError("--system-prompt needs a chat template, and the model has none; give one with --chat-template");
  } else {
    request.prompt = std::move(text);
  }
}

template <class Work>
void naming_images(const Inputs& inputs, Work work) {
  try {
    work();
  } catch (const BudgetError&) {
    throw;
  } catch (const UsageError& error) {
    throw UsageError(inputs.images.with_names(error.what()));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(inputs.images.with_names(error.what()));
  }
}

void answer_once(std::string text, const Settings& settings, Console& console) {
  const Inputs inputs(settings, console);
  Request request = inputs.request(settings);
  request.images = inputs.images.contents();
  inputs.hold(held_bytes(text) + inputs.images.held_bytes());
  naming_images(inputs, [&] {
    plan_only_request(*inputs.deployment, request.images, [&](bool has_chat_template) -> const Request& {
      set_prompt(request, std::move(text), settings, has_chat_template);
      return request;
    });
  });
  const std::shared_ptr<Engine::State> state = start_engine(inputs.deployment, {.note = console.notes()});
  Engine engine(state);
  ChannelReader channels(*state->model, request);
  console.bar().clear();
  Stream stream = engine.submit(request);
  if (const auto error = stream.error()) throw_refusal({error->code, inputs.images.with_names(error->message)});
  report_reduced(stream.usage().reduced_images, console);

  const bool is_json = settings.output_formats.front() == OutputFormat::json;
  const std::unique_ptr<AnswerOutput> output = is_json ? make_json_output(request, engine) : make_text_output(request);
  std::vector<int64_t> tokens(request.choices);
  std::optional<int64_t> cut_at;
  while (const std::optional<Update> update = stream.next()) {
    output->add(channels.read(*update));
    tokens[update->choice] += std::ssize(update->tokens);
    if (update->finish == Finish::length) cut_at = tokens[update->choice];
  }
  output->finish(stream);
  if (const auto error = stream.error()) throw std::runtime_error(inputs.images.with_names(error->message));
  if (cut_at) report_cut(*cut_at, engine, settings, console);
}

}  // namespace

ExitCode generate(const Settings& settings, Console& console) {
  std::signal(SIGPIPE, SIG_IGN);
  try {
    if (is_given(settings, "prompt") || !settings.inputs.empty()) {
      answer_once(prompt_with_notes(settings, console), settings, console);
    } else if (isatty(STDIN_FILENO) == 0) {
      answer_once(read_piped_prompt(), settings, console);
    } else {
      chat_in_terminal(settings, console);
    }
  } catch (const OutputClosed&) {
    // As with `| head`: the reader has all that it wants.
  }
  return ExitCode::done;
}

}  // namespace plimsoll

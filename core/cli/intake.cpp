#include "core/cli/intake.hpp"

#include "core/deployment/host_budget.hpp"
#include "core/host/process_memory.hpp"

namespace plimsoll {
namespace {

// A name is held by the kernel, by the parser, by the settings and by the lists of inputs and outputs.
constexpr int64_t kCopiesOfAName = 6;
constexpr int64_t kBytesPerInput = 512;

}  // namespace

Intake::Intake(const Settings& given, Console& console)
    : settings(given), circumstances(survey_machine(given, true, console.notes())) {
  for (const std::string& name : settings.inputs)
    circumstances.waiting_input_bytes += kBytesPerInput + kCopiesOfAName * std::ssize(name);
  room_bytes = circumstances.budget_bytes - resident_bytes();
}

void Intake::add(size_t index) {
  inputs.push_back(
      {index, audio::AudioInput::inspect(settings.inputs[index], room_bytes - circumstances.waiting_input_bytes,
                                         settings.channels == ChannelMode::separate)});
  if (settings.audio_track) inputs.back().audio.selection.track = static_cast<int>(*settings.audio_track);
  std::optional<int64_t>& all = circumstances.input_file_bytes;
  const std::optional<int64_t> own = inputs.back().audio.file_bytes();
  all = own && (all || inputs.size() == 1) ? std::optional(all.value_or(0) + *own) : std::nullopt;
  const int64_t held_bytes = inputs.back().audio.held_bytes();
  circumstances.input_prices.push_back(input_price(inputs.back().audio.price_bytes() - held_bytes));
  circumstances.waiting_input_bytes += held_bytes;
}

}  // namespace plimsoll

// The keys of models that transcribe.
#pragma once

#include <vector>

#include "core/settings/schema.hpp"

namespace plimsoll {

std::vector<SettingKey> speech_keys();
std::vector<SettingKey> subtitle_keys();
std::vector<SettingKey> speech_job_keys();

// Whether a job writes srt or vtt.
bool makes_subtitles(const Settings& settings);

}  // namespace plimsoll

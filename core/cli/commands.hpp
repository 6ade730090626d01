#pragma once

#include "core/cli/console.hpp"
#include "core/settings/settings.hpp"

namespace plimsoll {

struct CacheCommand;

// `engine pull` and `engine list`.
ExitCode pull_models(const CacheCommand& command, Console& console);
ExitCode list_models(const Settings& settings, Console& console);

// `engine plan` and `engine profile`.
ExitCode report_plan(const Settings& settings, Console& console);

// `engine bench`.
ExitCode bench(const Settings& settings, Console& console);

// `engine plugins list`, `new` and `check`.
ExitCode list_plugins(const Settings& settings, Console& console);
ExitCode new_plugin(const Settings& settings, Console& console);
ExitCode check_plugin(const Settings& settings, Console& console);

// `engine serve`. Returns when a signal has stopped it.
ExitCode serve(const Settings& settings, Console& console);

// `engine batch`.
ExitCode run_batch(const Settings& settings, Console& console);

// Throws UsageError if requests may name files in a folder that cannot be opened.
void check_media_folder(const Settings& settings);

// `engine --task transcription` and `--task translation`.
ExitCode transcribe(const Settings& given, Console& console);

// `engine --task embed` and `--task score`: a line of JSON for each line of text.
ExitCode embed(const Settings& settings, Console& console);

// `engine --task generate`: one answer, or a chat if there is a terminal and no prompt.
ExitCode generate(const Settings& settings, Console& console);

}  // namespace plimsoll

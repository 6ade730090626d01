#include <new>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/cli/commands.hpp"
#include "core/cli/process_setup.hpp"
#include "core/deployment/planned_model.hpp"
#include "core/host/process_memory.hpp"
#include "core/settings/command_line.hpp"
#include "core/support/error.hpp"
#include "kernels/device_fault.hpp"

namespace plimsoll {
namespace {

ExitCode dispatch(const Settings& settings, Console& console) {
  if (settings.command == Command::serve) return serve(settings, console);
  if (settings.command == Command::batch) return run_batch(settings, console);
  if (settings.command == Command::bench) return bench(settings, console);
  if (settings.command == Command::list_plugins) return list_plugins(settings, console);
  if (settings.command == Command::new_plugin) return new_plugin(settings, console);
  if (settings.command == Command::check_plugin) return check_plugin(settings, console);
  if (settings.command != Command::run) return report_plan(settings, console);
  if (settings.task == Task::embed || settings.task == Task::score) return embed(settings, console);
  return settings.task == Task::generate ? generate(settings, console) : transcribe(settings, console);
}

Task task_of_model(const Settings& settings) {
  Console console(settings.quiet);
  const Circumstances unused;
  return PlannedModel(settings, unused, console.download_progress()).settings.task.value_or(Task::generate);
}

ExitCode run(std::span<char*> arguments) {
  const ParsedCommand parsed =
      parse_command_line(std::vector<std::string>(arguments.begin(), arguments.end()), task_of_model);
  if (const std::string* text = std::get_if<std::string>(&parsed)) {
    print_result(*text);
    return ExitCode::done;
  }
  const CacheCommand* about_cache = std::get_if<CacheCommand>(&parsed);
  const Settings& settings = about_cache != nullptr ? about_cache->settings : std::get<Settings>(parsed);
  hide_api_keys(arguments, settings.server.api_keys);
  Console console(settings.quiet);
  for (const std::string& notice : settings.notices) console.note(notice);
  if (about_cache == nullptr) return dispatch(settings, console);
  return about_cache->verb == CacheCommand::Verb::pull ? pull_models(*about_cache, console)
                                                       : list_models(settings, console);
}

int fail(ExitCode code, std::string_view message) {
  Console(true).error(message);
  return static_cast<int>(code);
}

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) {
  using plimsoll::ExitCode;
  using plimsoll::fail;
  plimsoll::pin_allocator();
  plimsoll::guard_against_surroundings();
  try {
    return static_cast<int>(plimsoll::run({argv + 1, argv + argc}));
  } catch (const plimsoll::UsageError& error) {
    return fail(ExitCode::usage, error.what());
  } catch (const plimsoll::BudgetError& error) {
    return fail(ExitCode::does_not_fit, error.what());
  } catch (const plimsoll::kernels::DeviceFull& error) {
    return fail(ExitCode::does_not_fit, error.what());
  } catch (const std::bad_alloc&) {
    return fail(ExitCode::does_not_fit, "the system refused memory that the budget allowed");
  } catch (const plimsoll::kernels::DeviceFault& fault) {
    return fail(ExitCode::unreadable, std::string("the engine has failed: ") + fault.what());
  } catch (const std::exception& error) {
    return fail(ExitCode::unreadable, error.what());
  }
}

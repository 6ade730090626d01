#include "tests/core/settings/command_line_fixture.hpp"

namespace plimsoll {
namespace {

TEST_F(CommandLine, ThePathOfCheckIsAPluginOnlyBesideAModel) {
  const Settings of_model = parse(words_of("plugins check m --plugin-dir /a --reference r"));
  EXPECT_TRUE(of_model.command == Command::check_plugin && !of_model.serves && !of_model.task);
  EXPECT_TRUE(of_model.model == "m" && of_model.checked_plugin.empty() && of_model.reference_file == "r");

  const Settings of_plugin = parse(words_of("plugins check / --model m --plugin-dir /a"));
  EXPECT_TRUE(of_plugin.model == "m" && of_plugin.checked_plugin == "/");
  EXPECT_EQ(of_plugin.plugin_dirs, (Strings{"/", "/a"}));

  EXPECT_EQ(parse({"plugins", "check", "--config", config("model: m\nport: 1\n")}).model, "m");
}

TEST_F(CommandLine, PluginsHasHelpWithoutACommand) {
  EXPECT_TRUE(contains(std::get<std::string>(parse_command_line(words_of("plugins --help"))), "plugins new NAME"));
}

TEST_F(CommandLine, PluginsRefusesWhatItsCommandDoesNotTake) {
  const std::pair<std::string, std::string> cases[] = {
      {"plugins", "needs list, new or check"},
      {"plugins lst", "and not 'lst'"},
      {"plugins new", "needs a NAME"},
      {"plugins new a b", "takes one NAME, but 'b' is given too"},
      {"plugins new a --threads 1", "`engine plugins new` does not take --threads"},
      {"plugins new a --config c", "does not take --config"},
      {"plugins list --reference r", "does not take --reference"},
      {"plugins list a --model b", "and not both"},
      {"plugins check", "needs a checkpoint"},
      {"plugins check a.so", "give --model MODEL"},
      {"plugins check /absent.so --model m", "there is no plugin at '/absent.so'"},
      {"plugins check m --json", "does not take --json"},
      {"plugins check m --port 1", "does not take --port"},
      {"plugins check m --gpus 8GiB", "--gpus is only for `engine plan`"},
      {"plugins check m --reference r -q int8", "cannot go with quantization int8"},
      {"plugins check m --reference r --kv-cache-dtype int8", "cannot go with kv-cache-dtype int8"},
      {"plugins check m --reference r --load-format dummy", "cannot go with load-format dummy"},
      {"plan --reference r", "--reference is only for `engine plugins check`"},
  };
  for (const auto& [line, message] : cases) EXPECT_TRUE(contains(refusal(words_of(line)), message));
  EXPECT_TRUE(contains(refusal({"plugins", "list", "--config", config("models:\n- model: m\n")}), "takes one"));
}

}  // namespace
}  // namespace plimsoll

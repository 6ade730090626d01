#include <algorithm>

#include "core/settings/schema.hpp"
#include "core/settings/topics.hpp"
#include "tests/core/settings/command_line_fixture.hpp"

namespace plimsoll {
namespace {

std::string printed(const std::string& line) { return std::get<std::string>(parse_command_line(words_of(line))); }

Settings run_with(Task task, Strings arguments) {
  arguments.insert(arguments.begin(), {"run", "m"});
  return std::get<Settings>(parse_command_line(arguments, [task](const Settings& /*settings*/) { return task; }));
}

TEST_F(CommandLine, EachHelpFitsOneScreen) {
  Strings screens{printed("help"), printed("--help")};
  for (const Topic& topic : topics()) screens.push_back(printed("help " + std::string(topic.name)));
  for (const std::string& screen : screens) {
    EXPECT_LE(std::ranges::count(screen, '\n'), 28) << screen;
    std::istringstream lines(screen);
    for (std::string line; std::getline(lines, line);) EXPECT_LE(line.size(), 100) << line;
  }
}

TEST_F(CommandLine, HelpFollowsTheVerbTheTaskOrTheFlag) {
  EXPECT_EQ(printed("serve m --port 1 -h"), printed("help serve"));
  EXPECT_EQ(printed("--task translation --help"), printed("help transcription"));
  EXPECT_TRUE(contains(printed("help --beam_size"), "1 to 16"));
  EXPECT_TRUE(contains(printed("help -pp"), "is refused here"));
  EXPECT_TRUE(contains(refusal({"help", "me"}), "there is no help on 'me'"));
  for (const SettingKey& key : setting_keys()) EXPECT_TRUE(contains(printed("help all"), std::string(key.name) + ' '));
  EXPECT_TRUE(contains(printed("version"), "engine (Plimsoll) "));
  EXPECT_EQ(printed("--version"), printed("version"));
}

TEST_F(CommandLine, RunSortsItsOperandsByTheModelsTask) {
  const std::string notes = folder_.write("notes.md", "text");
  const std::string picture = folder_.write("picture", std::string("GIF89a\1\0", 8));
  const Settings asked = run_with(Task::generate, {"Why", "so?", picture, notes});
  EXPECT_TRUE(asked.task == Task::generate && asked.model == "m" && !asked.serves);
  EXPECT_EQ(asked.prompt, "Why so?");
  EXPECT_EQ(asked.images, Strings{picture});
  EXPECT_EQ(asked.inputs, Strings{notes});
  EXPECT_FALSE(is_given(run_with(Task::generate, {}), "prompt"));
  EXPECT_EQ(run_with(Task::transcription, {"a b", picture}).inputs, (Strings{"a b", picture}));
  EXPECT_EQ(run_with(Task::transcription, {"a", "--task", "translation"}).task, Task::translation);
  EXPECT_EQ(run_with(Task::score, {"query", notes}).prompt, "query");
  EXPECT_EQ(run_with(Task::generate, {"Is", "3.14", "right?"}).prompt, "Is 3.14 right?");
  EXPECT_EQ(run_with(Task::generate, {"- Go on: a, b"}).prompt, "- Go on: a, b");
  EXPECT_EQ(run_with(Task::generate, {"-5 times 3?"}).prompt, "-5 times 3?");
}

TEST_F(CommandLine, AFlagAndItsValueInOneArgumentAreRefusedUnquoted) {
  for (const char* argument : {"--api-key hunter2", "--api_key: hunter2", "--hf-token hunter2", "--apikey hunter2"}) {
    const std::string message = refusal({"serve", "m", argument});
    EXPECT_TRUE(contains(message, "--api-key") || contains(message, "--hf-token")) << message;
    EXPECT_FALSE(contains(message, "hunter2")) << message;
  }
  EXPECT_TRUE(contains(refusal({"serve", "m", "-tp 2"}), "write two arguments"));
  EXPECT_TRUE(contains(refusal({"serve", "m", "--hf-token", "--port", "1"}), "Set HF_TOKEN"));
}

TEST_F(CommandLine, RunNamesItsMistakes) {
  const auto refused = [](Task task, const Strings& arguments) {
    return message_of<UsageError>([&] { run_with(task, arguments); });
  };
  EXPECT_TRUE(contains(refused(Task::generate, {"Who?", "cat.jgp"}), "'cat.jgp' is no file"));
  EXPECT_TRUE(contains(refused(Task::generate, {"--port", "1"}), "--port is for a server"));
  EXPECT_TRUE(contains(refused(Task::generate, {"--language", "de"}), "--language is for speech"));
  EXPECT_TRUE(contains(refused(Task::transcription, {}), "no input"));
  EXPECT_TRUE(contains(refusal({"run"}), "needs a MODEL"));
  EXPECT_TRUE(contains(refusal({"sevre", "m"}), "try `engine serve`"));
  EXPECT_EQ(parse(words_of("--task transcription list run")).inputs, (Strings{"list", "run"}));
}

TEST_F(CommandLine, PullTakesNamesOrADeployment) {
  const auto names = [](const Strings& arguments) {
    const CacheCommand pull = std::get<CacheCommand>(parse_command_line(arguments));
    Strings found;
    for (const Settings& model : pull.models) found.push_back(model.model);
    return found;
  };
  EXPECT_EQ(names({"pull", "a/b", "c/d"}), (Strings{"a/b", "c/d"}));
  EXPECT_EQ(names({"pull", "--config", config("port: 1\nmodels:\n- model: a/b\n- model: c/d\n")}),
            (Strings{"a/b", "c/d"}));
  EXPECT_EQ(names({"pull", "--config", config("port: 1\nmodel: a/b\n")}), Strings{"a/b"});
  EXPECT_TRUE(contains(refusal({"pull"}), "needs a MODEL"));
}

}  // namespace
}  // namespace plimsoll

#include "core/settings/topics.hpp"

#include <algorithm>

namespace plimsoll {
namespace {

constexpr Topic kTopics[] = {
    {"run", "Chat, answer a prompt, transcribe recordings or embed texts, as the model does",
     R"(engine run MODEL [PROMPT | FILE...] [FLAG...]

engine run SPEECH_MODEL talk.mp3          transcribe
engine run CHAT_MODEL                     chat
engine run CHAT_MODEL "Sum up" notes.md   answer about a text
engine run VISION_MODEL "Who?" photo.jpg  answer about a picture
engine run EMBEDDING_MODEL lines.txt      give each line a vector

A MODEL is a folder or a Hugging Face name. Words that name no file are the prompt.
More flags: engine help transcription, generate or embed.)",
     "quantization host-memory device max-model-len threads quiet"},
    {"serve", "Serve OpenAI's API, with vLLM's flags",
     R"(engine serve [MODEL] [FLAG...]
engine serve --config FILE          a YAML file of these flags; `models:` lists several)",
     "host port api-key served-model-name host-memory gpu-memory-utilization tensor-parallel-size cpu-offload-gb "
     "quantization max-model-len max-num-seqs queue-timeout"},
    {"plan", "Show the memory that a model will take, without reading a weight",
     R"(engine plan [MODEL] [FLAG...] [FILE...]
engine plan MODEL --gpus 4x8GiB     for GPUs that need not be here

It takes the flags of the server or the job that it plans.)",
     "gpus host-memory gpu-memory-utilization cpu-offload-gb quantization max-model-len verbose json"},
    {"pull", "Download models, so that they run with no network",
     R"(engine pull MODEL... [FLAG...]
engine pull --config FILE           all that a deployment needs)",
     "revision download-dir plugin-dir quiet"},
    {"list", "List the downloaded models, their sizes, and whether each fits here",
     R"(engine list [FLAG...]

With --quiet it prints the names alone.)",
     "host-memory gpu-memory gpus device download-dir json"},
    {"batch", "Answer a file of requests, or go on with one",
     R"(engine batch [MODEL] -i FILE -o FILE [FLAG...]

It takes a server's flags too.)",
     "input-file output-file quantization host-memory max-model-len max-num-seqs"},
    {"bench", "Measure a model's speed, with the time of each op", "engine bench [MODEL] [FLAG...]",
     "input-len output-len batch-size num-iters quantization threads load-format json"},
    {"profile", "Measure a model's worst case beside its plan", "engine profile [MODEL] [FLAG...] [FILE...]",
     "host-memory quantization max-model-len load-format verbose json"},
    {"plugins", "List, write and check the plugins that describe architectures",
     R"(engine plugins list [MODEL]               what each plugin runs, and its worst case
engine plugins new NAME                   write a plugin's project into the folder NAME
engine plugins check PATH --model MODEL   test the plugin at PATH on a checkpoint
engine plugins check MODEL                the same, for whichever plugin runs it)",
     "plugin-dir reference"},
    {"completions", "Print a script that completes this command in a shell",
     R"(source <(engine completions bash)         in ~/.bashrc
source <(engine completions zsh)          in ~/.zshrc, after compinit
engine completions fish | source          in ~/.config/fish/config.fish)",
     ""},
    {"help", "Show the help for a verb, a task or a flag",
     R"(engine help VERB
engine help --FLAG                        its values and its default
engine help all                           every flag)",
     ""},
    {"version", "Print the version", "engine version", ""},
    {"transcription", "Write down speech, or translate it into English",
     R"(engine --task transcription|translation [FLAG...] FILE...

A FILE may be a folder, or - for standard input.)",
     "model language output-format output-dir skip-existing overwrite word-timestamps hotwords channels audio-track "
     "beam-size quantization",
     false},
    {"generate", "Answer a prompt or standard input, or chat in a terminal",
     "engine --task generate [--prompt TEXT] [--image FILE] [FLAG...]",
     "model prompt image system-prompt max-tokens temperature seed stop json-schema raw output-format quantization",
     false},
    {"embed", "Give each line a vector, or a score against a query, as JSON Lines",
     R"(engine --task embed [FLAG...] [FILE...]
engine --task score --prompt QUERY [FLAG...] [FILE...])",
     "model prompt-name dimensions truncate-prompt-tokens quantization", false},
};

}  // namespace

std::span<const Topic> topics() { return kTopics; }

const Topic* find_topic(std::string_view name) {
  if (name == "translation") name = "transcription";
  if (name == "score") name = "embed";
  if (name == "run-batch") name = "batch";
  const Topic* found = std::ranges::find(kTopics, name, &Topic::name);
  return found == std::end(kTopics) ? nullptr : found;
}

}  // namespace plimsoll

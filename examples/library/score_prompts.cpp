// Scores a batch of token-id prompts, as an evaluation harness does, and prints the mean logprob of each.
//
//   example_score_prompts MODEL COUNT LENGTH [KEY=VALUE...]
//   example_score_prompts HuggingFaceTB/SmolLM2-135M-Instruct 100 400 host-memory=400MiB
#include <deque>
#include <iostream>
#include <random>
#include <stdexcept>

#include <plimsoll/engine.hpp>

namespace {

// Stands in for a data set. Every vocabulary has the ids below 256.
std::vector<int32_t> make_prompt(int number, int length) {
  std::minstd_rand random(number + 1);
  std::vector<int32_t> tokens(length);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() % 256);
  return tokens;
}

// Takes the stream, so that its memory goes back to the engine on return.
void print_score(plimsoll::Stream stream) {
  while (stream.next()) {
  }
  if (const auto error = stream.error()) throw std::runtime_error(error->message);

  const plimsoll::Logprobs logprobs = stream.prompt_logprobs();
  double sum = 0;
  int likeliest = 0;
  for (size_t i = 0; i < logprobs.size(); ++i) {
    const plimsoll::TokenScore& own = logprobs[i][0];
    const plimsoll::TokenScore& best = logprobs[i][1];
    sum += own.logprob;
    likeliest += own.token == best.token ? 1 : 0;
  }
  std::cout << "mean logprob " << sum / static_cast<double>(logprobs.size()) << ", " << likeliest << " of "
            << logprobs.size() << " tokens were the likeliest\n";
}

bool is_busy(const plimsoll::Stream& stream) {
  const auto error = stream.error();
  return error && error->code == plimsoll::Error::Code::busy;
}

void score(plimsoll::Engine& engine, int count, int length) {
  std::deque<plimsoll::Stream> open;
  for (int number = 0; number < count; ++number) {
    const plimsoll::Request request{.prompt = make_prompt(number, length), .max_tokens = 0, .prompt_logprobs = 1};
    plimsoll::Stream stream = engine.submit(request);
    // The plan is full of earlier requests. Finishing the oldest makes room.
    for (; is_busy(stream) && !open.empty(); open.pop_front()) {
      print_score(std::move(open.front()));
      stream = engine.submit(request);
    }
    open.push_back(std::move(stream));
  }
  for (; !open.empty(); open.pop_front()) print_score(std::move(open.front()));
}

}  // namespace

int main(int argc, char** argv) try {
  const int count = argc > 3 ? std::atoi(argv[2]) : 0;
  const int length = argc > 3 ? std::atoi(argv[3]) : 0;
  if (count < 1 || length < 2) {
    std::cerr << "usage: " << argv[0] << " MODEL COUNT LENGTH [KEY=VALUE...], with a LENGTH of 2 or more\n";
    return 2;
  }
  plimsoll::Options options;
  for (const std::string_view option : std::span(argv + 4, argv + argc)) {
    const size_t equals = option.find('=');
    options.emplace_back(option.substr(0, equals), equals == std::string_view::npos ? "" : option.substr(equals + 1));
  }
  auto engine = plimsoll::Engine::load(argv[1], options, [](std::string_view line) { std::cerr << line << '\n'; });
  score(engine, count, length);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Asks two questions about one picture. For the second, the engine has the picture in its media cache.
//
//   example_ask_about_image MODEL FILE QUESTION QUESTION
//   example_ask_about_image HuggingFaceTB/SmolVLM-256M-Instruct photo.jpg "What is this?" "What colour is it?"
#include <fstream>
#include <iostream>
#include <iterator>
#include <stdexcept>

#include <plimsoll/engine.hpp>

int main(int argc, char** argv) try {
  if (argc != 5) {
    std::cerr << "usage: " << argv[0] << " MODEL FILE QUESTION QUESTION\n";
    return 2;
  }
  std::ifstream file(argv[2], std::ios::binary);
  if (!file) throw std::runtime_error(std::string("cannot open ") + argv[2]);
  const std::string picture(std::istreambuf_iterator<char>(file), {});

  auto engine = plimsoll::Engine::load(argv[1], {{"max-num-seqs", "1"}, {"limit-mm-per-prompt", "image=1"}});
  for (const char* question : {argv[3], argv[4]}) {
    plimsoll::Stream stream = engine.submit({
        .prompt = plimsoll::Chat{.messages = {plimsoll::message("user", question, /*images=*/1)}},
        .images = {picture},
        .sampling = {.temperature = 0},
        .max_tokens = 64,
    });
    while (const auto update = stream.next()) std::cout << update->text << std::flush;
    std::cout << '\n';
    if (const auto error = stream.error()) throw std::runtime_error(error->message);

    const plimsoll::Usage usage = stream.usage();
    std::cerr << "from the caches: " << usage.cached_images << " of 1 images, " << usage.cached_tokens << " of "
              << usage.prompt_tokens << " tokens\n";
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

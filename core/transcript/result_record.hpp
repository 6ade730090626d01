// What is kept in OUTPUT_DIR/.plimsoll/STEM.rec of the transcripts named STEM.*, so that a later run knows its own.
// It is a JSON object with "version" and "results". A release reads all earlier versions, and passes over keys that it
// does not know.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "core/transcript/fingerprint.hpp"
#include "preprocess/descriptor.hpp"

namespace plimsoll {

// How one file came to be.
struct WrittenResult {
  std::string format;
  std::string digest;
  std::string task;
  std::string language;  // As it was asked for.
  std::string track;     // The same.
  std::string layout;    // The flags for channels and cues that shaped it.
  bool has_words = false;
  bool is_whole = false;
  int64_t transcribed_ms = 0;
  Fingerprint recording;
};

// Newest first.
using ResultRecord = std::vector<WrittenResult>;

// Empty if it is missing or damaged. Throws std::runtime_error if a later release wrote it.
ResultRecord read_record(const std::filesystem::path& path);
void write_record(const std::filesystem::path& path, const ResultRecord& record);

// Makes the record's folder. Other runs wait here for as long as the result lives, if the file system has locks.
Descriptor lock_record(const std::filesystem::path& path);

}  // namespace plimsoll

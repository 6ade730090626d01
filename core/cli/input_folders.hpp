// Finds the recordings in the folders among a job's inputs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace plimsoll {

struct FoundInputs {
  std::vector<std::string> paths;
  // For each, its transcripts' path under the output folder, without the extension. Empty for a file that was named.
  std::vector<std::string> stems;
  int64_t passed_over = 0;            // Files that are neither recordings, transcripts nor hidden.
  std::vector<std::string> failures;  // Each names a folder that cannot be read, or that has no recording.
};

// Files stay as they are given, and a folder's come in the order of their paths. Throws UsageError for too many.
FoundInputs find_inputs(const std::vector<std::string>& given);

}  // namespace plimsoll

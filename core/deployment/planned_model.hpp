// One model of a deployment: described, checked against its settings and, in time, planned.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/checkpoint/checkpoint.hpp"
#include "core/graph/described_model.hpp"
#include "core/memory/planner.hpp"
#include "core/settings/settings.hpp"
#include "preprocess/text/tokenizer.hpp"

namespace plimsoll {

class PlannedModel : public DescribedModel {
 public:
  // Reads and downloads no weights. Throws UsageError if the model is not one for the task.
  PlannedModel(Settings given, const Circumstances& shared, DownloadProgress progress);

  const std::string& name() const { return settings.served_names.front(); }
  // Why the model cannot run on a GPU; empty if it can.
  std::string gpu_obstacle() const;

  // Where the tokenizer and the chat template are.
  ModelFiles& tokenizer_files();
  // In tokenizer.json, in vocab.json and merges.txt, or in vocab.txt.
  bool has_tokenizer();
  // The first call loads it.
  const text::Tokenizer& tokenizer();
  // Throws UsageError if the draft model's ids stand for other tokens. It loads both tokenizers, and keeps its own.
  void check_draft_tokenizer();

  // Downloads the weights if need be. If they take more memory than was planned, it says why.
  std::string open_checkpoint();

  Settings settings;  // With a task, and at least one served name.
  const Circumstances& circumstances;
  Plan plan;                               // The whole deployment's, with this model's capacity and ledger.
  std::unique_ptr<Checkpoint> checkpoint;  // From its opening until its last load. Null for random weights.
  std::unique_ptr<PlannedModel> draft;     // If it has a draft model, whose own plan means nothing.

 private:
  void add_draft(const DownloadProgress& progress);

  std::optional<ModelFiles> other_tokenizer_;
  std::optional<text::Tokenizer> tokenizer_;
};

}  // namespace plimsoll

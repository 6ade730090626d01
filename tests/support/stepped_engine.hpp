// A text model's runtime with no thread: the test, or the stream that it reads, takes the steps. So what runs beside
// what is the same every time.
#pragma once

#include <memory>
#include <plimsoll/engine.hpp>

#include "core/deployment/deployment.hpp"
#include "core/request/admission.hpp"
#include "core/request/only_request.hpp"
#include "core/request/request_checks.hpp"
#include "core/runtime/text_engine.hpp"
#include "core/support/error.hpp"

namespace plimsoll::testing {

class SteppedStream {
 public:
  SteppedStream(TextEngine& engine, Admission::Admitted admitted) : engine_(&engine), admitted_(std::move(admitted)) {
    engine.submit(*admitted_.request);
  }
  explicit SteppedStream(Error refusal) : error_(std::move(refusal)) {}
  SteppedStream(SteppedStream&&) = default;
  SteppedStream& operator=(SteppedStream&& other) noexcept {
    std::swap(engine_, other.engine_);
    std::swap(admitted_, other.admitted_);
    std::swap(error_, other.error_);
    return *this;
  }
  ~SteppedStream() {
    if (admitted_.request) engine_->remove(*admitted_.request);
  }

  std::optional<Update> next() {
    while (!error()) {
      TextRequest& request = *admitted_.request;
      if (const std::optional<Update> update = request.take_update()) {
        engine_->pace(request);
        return update;
      }
      if (request.is_finished()) break;
      const bool has_stepped = engine_->step();
      PLIMSOLL_CHECK(has_stepped);
    }
    return std::nullopt;
  }

  void cancel() {
    engine_->remove(*admitted_.request);
    error_ = {Error::Code::cancelled};
  }

  std::optional<Error> error() const { return error_ ? error_ : admitted_.request->failure; }
  std::span<const int32_t> prompt_tokens() const { return admitted_.request->prompt(); }
  Logprobs prompt_logprobs() const { return admitted_.request->prompt_logprobs(); }
  Usage usage() const { return admitted_.request->usage(); }

 private:
  TextEngine* engine_ = nullptr;
  Admission::Admitted admitted_;
  std::optional<Error> error_;
};

struct SteppedEngine {
  using WrapDevice = std::function<std::unique_ptr<kernels::Device>(std::unique_ptr<kernels::Device>)>;

  // It has been planned, with random weights.
  explicit SteppedEngine(std::unique_ptr<Deployment> planned, const WrapDevice& wrap = {})
      : deployment(std::move(planned)), device(wrap ? wrap(deployment->take_device({})) : deployment->take_device({})) {
    const ImageTools tools{model.images.get(), &cache, model.settings.image_background};
    engine = std::make_unique<TextEngine>(model.spec, model.plan.capacity, *device, nullptr, tools, Sharing(),
                                          Drafting{speculation_of(model.settings)});
    device->seal();
  }

  SteppedStream submit(const Request& request) try {
    return {*engine, admission.admit(processor.make(request, planned_limits(model)))};
  } catch (const Refusal& refusal) {
    return SteppedStream({refusal.code, refusal.what()});
  }

  std::unique_ptr<Deployment> deployment;
  std::unique_ptr<kernels::Device> device;
  PlannedModel& model = deployment->first();
  InputProcessor processor{model};
  Ledger ledger{model.plan.ledger_bytes};
  MediaCache cache{model.plan.capacity.media_cache_bytes};
  Admission admission{model, ledger, cache};
  std::unique_ptr<TextEngine> engine;
};

}  // namespace plimsoll::testing

#pragma once

#include <memory>
#include <optional>
#include <string>

#include "preprocess/audio/ffmpeg/byte_stream.hpp"
#include "preprocess/audio/ffmpeg/demuxer.hpp"
#include "preprocess/audio/ffmpeg/timeline.hpp"
#include "preprocess/ffmpeg/library.hpp"

namespace plimsoll::audio {

// Decodes an input frame by frame, going on past whatever cannot be decoded.
class FrameReader {
 public:
  FrameReader(std::shared_ptr<InputBytes> bytes, const Survey& survey, std::optional<int> track);

  // Returns false at the end. Throws std::runtime_error if there is no audio track, or one that is not supported.
  bool advance();
  const AVFrame& frame() const { return *frame_; }
  // See Timeline::place.
  double shift_seconds() const { return shift_seconds_; }
  bool is_aac() const { return codec_->codec_id == AV_CODEC_ID_AAC || codec_->codec_id == AV_CODEC_ID_AAC_LATM; }

  std::optional<double> duration_seconds() const;
  const Demuxer& demuxer() const { return demuxer_; }
  Timeline& timeline() { return timeline_; }
  const Timeline& timeline() const { return timeline_; }

 private:
  bool read_packet();
  void send_packet();
  void open_codec();
  bool accept_frame();
  bool lacks_sound(int64_t missing_bytes) const;
  void check_end();

  Survey survey_;
  ffmpeg::AllocationCap cap_;
  ByteStream bytes_;
  Demuxer demuxer_;
  Timeline timeline_;
  ffmpeg::Owned<AVCodecContext> codec_;
  ffmpeg::Owned<AVPacket> packet_ = ffmpeg::own(av_packet_alloc());
  ffmpeg::Owned<AVFrame> frame_ = ffmpeg::own(av_frame_alloc());
  double shift_seconds_ = 0;
  bool is_draining_ = false;
};

}  // namespace plimsoll::audio

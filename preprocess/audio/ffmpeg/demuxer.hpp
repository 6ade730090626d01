#pragma once

#include <optional>

#include "preprocess/audio/audio_source.hpp"
#include "preprocess/audio/ffmpeg/byte_stream.hpp"
#include "preprocess/audio/ffmpeg/formats.hpp"
#include "preprocess/ffmpeg/library.hpp"

namespace plimsoll::audio {

// The packets of one of a container's audio streams: by default, the main one.
// It never calls avformat_find_stream_info, which would open a decoder for every stream, video included.
class Demuxer {
 public:
  // Throws std::runtime_error if the format is not in kFormats or its header is damaged.
  Demuxer(ByteStream& bytes, const Survey& survey, std::optional<int> track);

  // Returns 0, AVERROR_EOF, or another error after which it may be called again.
  int read(AVPacket& packet);

  const Format& format() const { return *format_; }
  // Some containers declare no streams, so this can be null until a packet has been read.
  const AVStream* stream() const { return stream_; }
  // Without the channels.
  Contents tracks() const;
  std::optional<double> duration_seconds() const;
  // The earliest timestamp of all that plays, unless that is this stream alone. Final once a packet has been read.
  std::optional<double> start_seconds() const;
  // The latest timestamp that the header allows for, if it says.
  std::optional<double> declared_end_seconds() const;

 private:
  void choose_stream();
  bool awaits_start(AVStream* stream) const;

  ByteStream& bytes_;
  Survey survey_;
  std::optional<int> track_;
  const Format* format_;
  ffmpeg::Owned<AVFormatContext> context_;
  AVStream* stream_ = nullptr;
  bool has_started_ = false;
};

}  // namespace plimsoll::audio

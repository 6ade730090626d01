/* The boundary between the engine and a plugin. Write plugins with the C++ SDK above it (plugin.hpp).
 *
 * The version must match exactly. So that a struct can grow without a new one, its writer sets `size` to the size
 * that it was built with.
 * No exception crosses the boundary: a plugin's function returns NULL, or a message that lasts until its next call. */
#ifndef PLIMSOLL_SDK_ABI_H
#define PLIMSOLL_SDK_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PLIMSOLL_ABI_VERSION 1

typedef struct plimsoll_text {
  const char* data;
  size_t length;
} plimsoll_text;

enum {
  PLIMSOLL_ABSENT,
  PLIMSOLL_BOOLEAN,
  PLIMSOLL_INTEGER,
  PLIMSOLL_REAL,
  PLIMSOLL_TEXT,
  PLIMSOLL_LIST,
  PLIMSOLL_MAP,
  PLIMSOLL_NULL
};

/* A JSON-like value. `integer` holds a boolean too, and the length of a list or a map. */
typedef struct plimsoll_datum {
  int32_t kind;
  int64_t integer;
  double real;
  plimsoll_text text;
} plimsoll_datum;

typedef struct plimsoll_attribute {
  const char* name;
  plimsoll_datum value;
} plimsoll_attribute;

/* The first of these files shows the user's options in place of its own values. The second holds the options alone. */
#define PLIMSOLL_PROCESSOR_FILE "preprocessor_config.json"
#define PLIMSOLL_PROCESSOR_OPTIONS "--mm-processor-kwargs"

/* The JSON files of a checkpoint. A key that is missing, or in a missing file, is PLIMSOLL_ABSENT. */
typedef struct plimsoll_files {
  size_t size;
  void* context;
  plimsoll_datum (*lookup)(void* context, const char* file, const char* json_pointer);
} plimsoll_files;

/* ---- Describing a model ---- */

/* Names a program, a value, a weight or a state. Negative: an absent input, or a call that the engine refused. */
typedef int32_t plimsoll_handle;

/* A tensor of the checkpoint or, with no name, a vector of constants. The engine copies what it points to. */
typedef struct plimsoll_tensor {
  size_t size;
  const char* name;
  const char* other_name; /* What the checkpoint may call it instead, or NULL. */
  const int64_t* shape;   /* For a matrix, [outputs, inputs], however it is stored. */
  size_t rank;
  int32_t transposed; /* A matrix that is stored as [inputs, outputs]. */
  const float* constants;
} plimsoll_tensor;

typedef struct plimsoll_recorder {
  size_t size;
  void* context;
  const plimsoll_files* files;
  plimsoll_handle (*weight)(void* context, const plimsoll_tensor* tensor);
  /* ops.hpp and model.hpp show each op's inputs and attributes. */
  plimsoll_handle (*record)(void* context, const char* op, const plimsoll_handle* inputs, size_t input_count,
                            const plimsoll_attribute* attributes, size_t attribute_count);
} plimsoll_recorder;

/* ---- Driving a request ---- */

typedef struct plimsoll_vocabulary {
  size_t size;
  const void* context;
  int32_t (*find)(const void* context, plimsoll_text token); /* -1 if there is no such token */
  plimsoll_text (*bytes)(const void* context, int32_t token);
  /* Plain text to tokens. Returns how many there are, of which at most `capacity` are written; -1 for bad text. */
  int64_t (*encode)(const void* context, plimsoll_text text, int32_t* tokens, size_t capacity);
} plimsoll_vocabulary;

typedef struct plimsoll_token_range {
  int32_t begin;
  int32_t end;
} plimsoll_token_range;

/* Which tokens may come next. It starts out allowing the whole vocabulary. */
typedef struct plimsoll_rule {
  size_t size;
  plimsoll_token_range allowed[4]; /* In order and disjoint; any may be empty. */
  plimsoll_token_range pooled;     /* If these together are likelier than each other token, only they remain. */
} plimsoll_rule;

/* The window of audio that was read. */
typedef struct plimsoll_window {
  size_t size;
  int64_t sample_count;  /* 0 at the end of the recording. */
  int32_t is_last;       /* Nothing follows this window. */
  const float* features; /* [frames][bins] */
} plimsoll_window;

/* Rows of one cross-attention head that was declared as an alignment head. */
typedef struct plimsoll_attention {
  size_t size;
  void* context;
  int32_t head_count;
  /* [rows][columns] weights of the positions from `first_position`, normalised over the first `columns` encoder rows.
   * The driver may change them. They last until the next call. NULL if the numbers are out of range. */
  float* (*weights)(void* context, int32_t head, int32_t first_position, int32_t rows, int32_t columns);
  void* workspace; /* Of the size that the driver declared. It lasts for this event. */
  size_t workspace_bytes;
} plimsoll_attention;

/* The best sequence that was found. The stop token is left out of `tokens`, but counts in `sum_logprob`. */
typedef struct plimsoll_decoded {
  size_t size;
  const int32_t* tokens;
  const float* logprobs;
  size_t count;
  double sum_logprob;
  int32_t stopped; /* It ended with the stop token, and not at the limit. */
  float probe_logprob;
  const plimsoll_attention* attention; /* If `keep_attention` was set. */
} plimsoll_decoded;

enum { PLIMSOLL_STARTED, PLIMSOLL_WINDOW_READ, PLIMSOLL_ENCODED, PLIMSOLL_DECODED, PLIMSOLL_EMITTED };

/* What it points to lasts for the call. */
typedef struct plimsoll_event {
  size_t size;
  int32_t kind;
  const plimsoll_window* window;
  const plimsoll_decoded* decoded;
} plimsoll_event;

typedef struct plimsoll_decode {
  size_t size;
  const int32_t* prompt;
  size_t prompt_length;
  int32_t max_new_tokens; /* 0 only runs the prompt. */
  int32_t stop_token;     /* Or -1. */
  int32_t beams;          /* Above 1, a beam search that forks the sequence. It needs temperature 0. */
  float temperature;
  int32_t probe_position; /* Asks how likely `probe_token` is after this token of the prompt; or -1. */
  int32_t probe_token;
  int32_t keep_attention; /* Needs one beam, and a request with the option `word_timestamps`. */
} plimsoll_decode;

typedef struct plimsoll_word {
  int32_t first_token; /* Among the segment's tokens. */
  int32_t token_count;
  double start_seconds;
  double end_seconds;
  float probability;
} plimsoll_word;

typedef struct plimsoll_segment {
  size_t size;
  const int32_t* tokens;
  size_t token_count;
  const plimsoll_word* words;
  size_t word_count;
  double start_seconds;
  double end_seconds;
  float temperature;
  float average_logprob;
  float no_speech_probability;
} plimsoll_segment;

enum {
  PLIMSOLL_READ,   /* The window from `first_sample`, which lies in or at the end of the last one. */
  PLIMSOLL_ENCODE, /* The window that was just read, in place of the request's earlier one. */
  PLIMSOLL_DECODE,
  PLIMSOLL_EMIT,
  PLIMSOLL_FINISH
};

/* What it points to must last until the driver's next event. */
typedef struct plimsoll_action {
  size_t size;
  int32_t kind;
  int64_t first_sample;
  int64_t max_samples; /* Above 0, the window is cut short there, and padded like the end of a recording. */
  const plimsoll_decode* decode;
  const plimsoll_segment* segment;
  plimsoll_text language; /* With PLIMSOLL_FINISH. */
} plimsoll_action;

/* A family's request logic: a state machine that never blocks and, once open, never allocates. */
typedef struct plimsoll_driver {
  size_t size;
  size_t state_bytes; /* For each request, aligned to 64. It is reused without any clean-up. */
  /* Makes what all requests share. `vocabulary` outlives it. */
  const char* (*open)(const plimsoll_files* files, const plimsoll_vocabulary* vocabulary, void** shared);
  void (*close)(void* shared);
  /* The tokens that are never chosen. */
  const int32_t* (*suppressed)(const void* shared, size_t* count);
  /* An error here means that the options are wrong. */
  const char* (*begin)(const void* shared, void* state, const plimsoll_attribute* options, size_t option_count);
  const char* (*advance)(void* state, const plimsoll_event* event, plimsoll_action* action);
  /* Called before each token of each beam, with the tokens that the beam has generated so far. */
  void (*constrain)(const void* state, const int32_t* generated, size_t count, plimsoll_rule* rule);
} plimsoll_driver;

/* ---- Arranging an image ---- */

/* The size of one image, and the calls with which a plugin says how it is resized, cut into items and spelled. A view
 * is a number that `resize` returned, or -1 for the image itself. The engine checks each call, and reports a fault. */
typedef struct plimsoll_canvas {
  size_t size;
  void* context;
  int64_t width;
  int64_t height;
  int64_t max_item_tokens; /* What the memory plan allows. */
  int32_t (*resize)(void* context, int32_t view, int64_t width, int64_t height, int32_t pillow_filter);
  /* These two append to the spelling: text, in which special tokens count, or the tokens of a new item. */
  void (*write)(void* context, plimsoll_text text);
  void (*show)(void* context, int32_t view, int64_t x, int64_t y, int64_t width, int64_t height);
  /* Says that `max_item_tokens` made the image smaller than the model would have it. */
  void (*mark_reduced)(void* context);
} plimsoll_canvas;

typedef struct plimsoll_arranger {
  size_t size;
  const char* (*open)(const plimsoll_files* files, void** shared);
  void (*close)(void* shared);
  /* Called from any thread. An error means that the model takes no image of this size. */
  const char* (*arrange)(const void* shared, const plimsoll_canvas* canvas);
} plimsoll_arranger;

/* ---- The plugin ---- */

typedef struct plimsoll_plugin {
  size_t size;
  uint32_t abi_version;
  const char* const* architectures; /* As in config.json; ends with NULL. */
  const char* (*describe)(const plimsoll_recorder* recorder);
  const plimsoll_driver* driver;     /* NULL for a model that only continues text. */
  const plimsoll_arranger* arranger; /* NULL for a model that takes no images. */
} plimsoll_plugin;

/* The one symbol that a plugin exports. */
__attribute__((visibility("default"))) const plimsoll_plugin* plimsoll_plugin_entry(void);

#ifdef __cplusplus
}
#endif

#endif

// Python's values, as far as a template can see them. None may outlive the arena that it was built in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

namespace plimsoll::jinja {

class Arena;

// How deep lists and dicts may lie in one another when they are read, compared or printed.
inline constexpr int kMaxValueDepth = 128;

enum class Kind : uint8_t {
  undefined,  // Its text is the name that was looked up.
  none,
  boolean,
  integer,
  wide_integer,  // Beyond 64 bits, from JSON. Its text is its digits.
  real,
  string,
  list,
  tuple,
  range,
  dict_keys,
  dict_values,
  dict_items,
  dict,        // Its items are key, value, key, value, ...
  generator,   // Its one item is a list of what it has yet to give.
  name_space,  // Its one item is a dict.
  loop,        // Its items are LoopSlot's.
  macro,
  function,
  method,  // Named, but not called.
};

enum LoopSlot : uint8_t { kLoopIndex, kLoopLength, kLoopPrevious, kLoopNext };

// Every byte of a string remembers who wrote it, through every join, slice and filter. This is how a special token in
// the template is told from the same characters in a message.
enum class Origin : uint8_t { own, user };

struct Run {
  std::string_view text;
  Origin origin;
};

// The head of an allocation that values share. After it come `values` values, and then any text.
struct Block {
  union {
    Arena* arena;
    Block* next_dead;
  };
  uint32_t references;
  uint32_t values;
};

class Value {
 public:
  Value() = default;
  Value(const Value& other) : fields_(other.fields_) {
    if (fields_.owner != nullptr) ++fields_.owner->references;
  }
  Value(Value&& other) noexcept : fields_(std::exchange(other.fields_, {})) {}
  Value& operator=(Value other) noexcept {
    std::swap(fields_, other.fields_);
    return *this;
  }
  ~Value() {
    if (fields_.owner != nullptr) drop(fields_.owner);
  }

  static Value none() { return Value({.kind = Kind::none}); }
  static Value of_bool(bool value) { return Value({.kind = Kind::boolean, .integer = value ? 1 : 0}); }
  static Value of_integer(int64_t value) { return Value({.kind = Kind::integer, .integer = value}); }
  static Value of_real(double value) { return Value({.kind = Kind::real, .real = value}); }
  // The text is valid UTF-8, and is not copied.
  static Value of_text(std::string_view text, Origin origin = Origin::own) {
    return Value(
        {.kind = Kind::string, .origin = origin, .size = static_cast<uint32_t>(text.size()), .data = text.data()});
  }
  static Value missing(std::string_view name) { return of_text(name).as(Kind::undefined); }
  static Value of_callable(Kind kind, const void* code, uint32_t scope = 0) {
    return Value({.kind = kind, .size = scope, .data = code});
  }

  Kind kind() const { return fields_.kind; }
  bool is(Kind kind) const { return fields_.kind == kind; }
  bool is_absent() const { return is(Kind::undefined) || is(Kind::none); }
  bool is_integral() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return kind() >= Kind::boolean && kind() <= Kind::real; }
  bool is_indexed() const { return kind() >= Kind::list && kind() <= Kind::range; }
  bool is_listed() const { return kind() >= Kind::list && kind() <= Kind::dict_items; }
  // What the `safe` filter gives: `+` escapes any other string for HTML.
  bool is_markup() const { return fields_.is_markup; }
  std::string_view type_name() const;

  // Each of these is for the kinds that have such a thing.
  int64_t integer() const { return fields_.integer; }
  double number() const;
  std::string_view text() const { return {static_cast<const char*>(fields_.data), fields_.size}; }
  std::span<const Value> items() const { return {static_cast<const Value*>(fields_.data), fields_.size}; }
  // Generators, namespaces and loops change, and every copy sees it.
  Value& slot(size_t index) const { return const_cast<Value&>(items()[index]); }
  const void* address() const { return fields_.data; }
  uint32_t scope() const { return fields_.size; }

  // These share the contents.
  Value as(Kind kind) const;
  Value as_markup(bool is_markup = true) const;
  Value substring(size_t offset_bytes, size_t size_bytes = std::string_view::npos) const;
  Value sublist(size_t offset, size_t count) const;

  // The text from this offset on, as far as it has one origin.
  Run run_at(size_t offset_bytes) const;

  template <class Visitor>
  void for_each_run(const Visitor& visit) const {
    for (size_t offset_bytes = 0; offset_bytes < fields_.size;) {
      const Run run = run_at(offset_bytes);
      visit(run);
      offset_bytes += run.text.size();
    }
  }

 private:
  friend class Buffer;
  friend class TextBuilder;

  struct Fields {
    Kind kind = Kind::undefined;
    Origin origin = Origin::own;
    bool is_mixed = false;  // The owner's one value lists the offsets at which the origin changes, starting as `own`.
    bool is_markup = false;
    uint32_t size = 0;
    union {
      const void* data = nullptr;
      int64_t integer;
      double real;
    };
    Block* owner = nullptr;
  };

  explicit Value(const Fields& fields) : fields_(fields) {}
  static void drop(Block* block);

  Fields fields_;
};

// The value for a key among key, value, key, value, ...; null if there is none.
const Value* find_entry(Arena& arena, std::span<const Value> entries, const Value& key);

// A block that is still growing.
class Buffer {
 public:
  explicit Buffer(Arena& arena) : arena_(arena) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  Arena& arena() const { return arena_; }
  size_t size_bytes() const { return size_bytes_; }
  std::span<Value> values() const;

  void reserve(size_t capacity_bytes);
  // Values come before bytes.
  void push_back(Value value);
  void append(const void* bytes, size_t count);
  // Leaves the buffer empty. The result's contents start after `skipped_bytes`.
  Value finish(Kind kind, size_t size, size_t skipped_bytes = 0);

 private:
  std::byte* extend(size_t bytes);

  Arena& arena_;
  Block* block_ = nullptr;
  size_t size_bytes_ = 0;
  size_t capacity_bytes_ = 0;
};

class ListBuilder {
 public:
  explicit ListBuilder(Arena& arena) : buffer_(arena) {}

  void reserve(size_t count) { buffer_.reserve(count * sizeof(Value)); }
  void push_back(Value value) { buffer_.push_back(std::move(value)); }
  std::span<Value> items() const { return buffer_.values(); }
  Value finish(Kind kind = Kind::list) { return buffer_.finish(kind, items().size()); }

 private:
  Buffer buffer_;
};

Value make_list(Arena& arena, Kind kind, std::initializer_list<Value> items);

// Keys stay in the order in which they were first set.
class DictBuilder {
 public:
  explicit DictBuilder(Arena& arena) : buffer_(arena) {}

  void set(Value key, Value value);
  void set(std::string_view key, Value value) { set(Value::of_text(key), std::move(value)); }
  void update(const Value& dict);
  std::span<const Value> entries() const { return buffer_.values(); }
  Value finish() { return buffer_.finish(Kind::dict, entries().size()); }

 private:
  Buffer buffer_;
};

class TextBuilder {
 public:
  // Throws TooLarge past `max_bytes`.
  explicit TextBuilder(Arena& arena, size_t max_bytes = SIZE_MAX)
      : text_(arena), changes_(arena), max_bytes_(max_bytes) {}

  Arena& arena() const { return text_.arena(); }
  void reserve(size_t size_bytes) { text_.reserve(sizeof(Value) + size_bytes); }
  void append(std::string_view text, Origin origin = Origin::own);
  void append(const Value& string);
  void append_character(char32_t code_point, Origin origin);
  Value finish();

 private:
  Buffer text_;
  Buffer changes_;
  size_t max_bytes_;
  size_t size_bytes_ = 0;
  Origin first_origin_ = Origin::own;
  Origin origin_ = Origin::own;
};

}  // namespace plimsoll::jinja

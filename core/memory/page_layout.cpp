#include "core/memory/page_layout.hpp"

#include <algorithm>
#include <array>

namespace plimsoll {
namespace {

constexpr size_t kFull = 0;
constexpr size_t kSliding = 1;

// The paged layers by kind. One that several attentions read slides only if they all do.
struct Kinds {
  explicit Kinds(const ModelSpec& spec) : of_layer(spec.paged_layers.size(), kSliding) {
    const auto is_paged = [](const Node& node) { return node.kind == NodeKind::self_attention && node.state >= 0; };
    for (const Node& node : spec.decoder.nodes) {
      if (is_paged(node) && node.sliding_window == 0) of_layer[node.state] = kFull;
    }
    for (const Node& node : spec.decoder.nodes) {
      if (is_paged(node) && of_layer[node.state] == kSliding) window = std::max(window, node.sliding_window);
    }
    for (size_t i = 0; i < of_layer.size(); ++i) {
      ++layers[of_layer[i]];
      width[of_layer[i]] = std::max(width[of_layer[i]], spec.paged_layers[i].heads * spec.paged_layers[i].head_width);
    }
  }

  int64_t layers_per_strip(size_t kind) const { return std::max(width[kFull], width[kSliding]) / width[kind]; }
  int64_t strips(size_t kind) const { return divide_up(layers[kind], layers_per_strip(kind)); }

  std::vector<size_t> of_layer;
  std::array<int64_t, 2> layers{};
  std::array<int64_t, 2> width{1, 1};  // Of the widest.
  int64_t window = 0;                  // The same.
};

std::vector<PageLayout::Layer> place_layers(const ModelSpec& spec, const PageGroups& groups) {
  std::vector<PageLayout::Layer> layers(spec.paged_layers.size());
  if (groups.count() == 1) {
    for (size_t i = 0; i < layers.size(); ++i) layers[i].strip = static_cast<int32_t>(i);
    return layers;
  }
  const Kinds kinds(spec);
  std::array<int64_t, 2> placed{};
  for (size_t i = 0; i < layers.size(); ++i) {
    const size_t kind = kinds.of_layer[i];
    const auto strip = static_cast<int32_t>(placed[kind]++ / kinds.layers_per_strip(kind));
    const int32_t count = kind == kFull ? groups.full : groups.sliding;
    layers[i] = {.group = (kind == kFull ? 0 : groups.full) + strip % count, .strip = strip / count};
  }
  return layers;
}

}  // namespace

PageGroups page_groups(const ModelSpec& spec) {
  if (!spec.gives(OutputKind::text)) return {};
  const Kinds kinds(spec);
  if (kinds.layers[kSliding] == 0) return {};
  PageGroups best;
  int64_t least_strips = INT64_MAX;
  for (int64_t strips = std::max(kinds.strips(kFull), kinds.strips(kSliding)); strips > 0; --strips) {
    const PageGroups groups{static_cast<int32_t>(divide_up(kinds.strips(kFull), strips)),
                            static_cast<int32_t>(divide_up(kinds.strips(kSliding), strips)),
                            static_cast<int32_t>(kinds.window)};
    if (groups.count() * strips >= least_strips) continue;
    least_strips = groups.count() * strips;
    best = groups;
  }
  return best;
}

int64_t PageLayout::bytes() const {
  int64_t sum = 0;
  for (const Strip& strip : strips) sum += strip.bytes;
  return sum;
}

PageLayout lay_out_page(const ModelSpec& spec, const PageGroups& groups, kernels::KvFormat format,
                        const kernels::Sizing& sizing) {
  PageLayout page{.layers = place_layers(spec, groups)};
  std::vector<KvShape> first_shapes;  // By strip.
  std::vector<PageLayout::Layer> ends(groups.count());
  for (size_t i = 0; i < page.layers.size(); ++i) {
    PageLayout::Layer& layer = page.layers[i];
    const KvShape& shape = spec.paged_layers[i];
    if (layer.strip == std::ssize(page.strips)) {
      page.strips.emplace_back();
      first_shapes.push_back(shape);
    }
    PageLayout::Layer& end = ends[layer.group];
    layer.offset = end.strip == layer.strip ? end.offset : 0;
    end = layer;
    end.offset +=
        sizing.cache_bytes({.pages = 1, .heads = shape.heads, .head_width = shape.head_width, .format = format});
    PageLayout::Strip& strip = page.strips[layer.strip];
    const KvShape& first = first_shapes[layer.strip];
    strip.bytes = std::max(strip.bytes, end.offset);
    if (layer.offset > 0 || shape.heads != first.heads || shape.head_width != first.head_width)
      strip.is_uniform = false;
  }
  return page;
}

}  // namespace plimsoll

// Which group each paged layer is in, and where it lies in a page.
#pragma once

#include <cstdint>
#include <vector>

#include "core/graph/model_spec.hpp"
#include "core/schedule/page_groups.hpp"
#include "kernels/device.hpp"

namespace plimsoll {

// The fewest groups that waste the least. A model that generates no text has one, which is full.
PageGroups page_groups(const ModelSpec& spec);

// A page is cut into strips, and the same strip of all pages is one tensor, which the groups share. A group has one
// layer in each strip, or several if they are narrower than those of another group.
struct PageLayout {
  struct Strip {
    int64_t bytes = 0;
    bool is_uniform = true;  // All of its layers have one shape and fill it, so they need no stride.
  };
  struct Layer {
    int32_t group = 0;
    int32_t strip = 0;
    int64_t offset = 0;  // In the strip.
  };

  int64_t bytes() const;

  std::vector<Strip> strips;
  std::vector<Layer> layers;  // As ModelSpec::paged_layers.
};

// `groups` are those of the model, or else one that is full.
PageLayout lay_out_page(const ModelSpec& spec, const PageGroups& groups, kernels::KvFormat format,
                        const kernels::Sizing& sizing);

}  // namespace plimsoll

// Backgrounds for renderers whose images are premultiplied by alpha.

#ifndef CORE_ARRAYS_OVER_H_
#define CORE_ARRAYS_OVER_H_

#include <string>

#include "core/pipeline/operator.h"

namespace bitraster {

// For a renderer's composition. `add_renderer` adds an operator that writes the colour and the
// alpha that it is given the names of; any background then goes behind them.
void AddWithBackground(
    Declaration& plan, const std::string& background, const std::string& color,
    const std::string& alpha,
    const std::function<void(const std::string&, const std::string&)>& add_renderer);

}  // namespace bitraster

#endif  // CORE_ARRAYS_OVER_H_

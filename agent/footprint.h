// Keeps an idle agent small.
#pragma once

namespace muster {

// Call it before any thread starts.
void ShrinkFootprint();

}  // namespace muster

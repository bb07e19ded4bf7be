// ProcessGroupGloo.hpp includes this header and uses nothing from it. See gloo/context.h.
#pragma once

#pragma once

// The Level Zero headers as every part of calrun, and the generator, sees them.

#include <level_zero/ze_ddi.h>
#include <level_zero/zes_ddi.h>
#include <level_zero/zet_ddi.h>

#include "intel.h"

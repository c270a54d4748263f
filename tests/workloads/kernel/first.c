// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* One of two kernel modules that differ only in their names. For a test guest only. */
#include <linux/module.h>

#define COUNTER first_counter
#define SPIN first_spin
#include "spinner.h"

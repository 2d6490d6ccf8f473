#include "wide_dot.h"

/* This is eml_wide_dot for values that fit bytes. A unit that can multiply bytes takes them as such. */
#define eml_dot eml_wide_dot

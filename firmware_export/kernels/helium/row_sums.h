#include "naked.h"

/* Defines a function that gives the sums of `outputs` outputs for one row of `depth` inputs, of `bits` bits each.
 * For every 4 outputs, the blocks hold their biases, and then a vector's weights of each in turn. */
#define EML_ROW_SUMS(name, type, bits, load_inputs, load_weights, step) \
EML_NAKED void name(const int32_t *blocks EML_UNNAMED, const type *inputs EML_UNNAMED, int32_t *sums EML_UNNAMED, \
                    int depth EML_UNNAMED, int outputs EML_UNNAMED) \
{ \
    __asm__("push {r4-r8, r10, lr}\n" \
            "ldr r7, [sp, #28]\n" \
            "1:\n" \
            "ldm r0!, {r4, r6, r8, r10}\n" \
            "mov r5, r1\n" \
            "dlstp." bits " lr, r3\n" \
            "2:\n" load_inputs " q0, [r5], #16\n" \
            load_weights " q1, [r0], #" step "\n vmladava.s" bits " r4, q0, q1\n" \
            load_weights " q1, [r0], #" step "\n vmladava.s" bits " r6, q0, q1\n" \
            load_weights " q1, [r0], #" step "\n vmladava.s" bits " r8, q0, q1\n" \
            load_weights " q1, [r0], #" step "\n vmladava.s" bits " r10, q0, q1\n" \
            "letp lr, 2b\n" \
            "stm r2!, {r4, r6, r8, r10}\n" \
            "subs r7, #4\n" \
            "bgt 1b\n" \
            "pop {r4-r8, r10, pc}\n" EML_CLOBBERS, "q0", "q1"); \
}
